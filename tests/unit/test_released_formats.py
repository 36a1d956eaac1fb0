"""We read whole what the released commits stored, and store the same bytes for the same values."""

import hashlib
from dataclasses import replace
from unittest import mock

import pytest

from bridge.formats import group_keys, nodes
from bridge.formats.leases import leader_lease_name
from bridge.formats.signature import Signer
from bridge.k8s import decode, job_condition, writes
from bridge.k8s.signing_key import signing_key
from bridge.model.inventory import MachineStatus, NodeDefinition
from bridge.model.job import JobMeta, JobRef, Member, Slot
from bridge.model.ownership import Owner
from bridge.model.resources import Size
from bridge.model.workload import JOB_SET, Lookup, Parent, Ref, StartupGroup
from bridge.reconcile.nodes.report import report_of
from bridge.slurmrest.api import wire
from bridge.slurmrest.nodes import node_mapping
from bridge.workloads.annotations import annotation_hash
from bridge.workloads.group_key import group_key
from bridge.workloads.owners import describe
from tests.released import COMMITS, recorded
from tests.unit.samples import raw_pod, request

OWNER = Owner("i", "c")
MEMBER = Member("ns", "p", "u", 30)
FULL = request(
    name='é "x"', partition="a,b", cpus=2, memory_mib=3, gpus=4, gres="gres/gpu:4", sharing="label",
    mcs_label="m", min_nodes=5, max_nodes=6, time_limit=0, account="acc", constraints="x&y",
    group="grp", licenses="lic:1", priority=7, qos="q", reservation="res", user="alice", wckey="w",
    excluded=("n1", "n2"), annotation_hash="ed", recovers="lost", members=8, packed=True,
)  # fmt: skip
MIXED = request(sharing="node", others=(FULL, request()))
CLAIMS = {
    "lone": JobMeta("pod/ns/p/u", "n", (MEMBER,), request().spec),
    "full": JobMeta("kueue/ns/g", "n", (MEMBER, Member("ns", "q", "v", 0)), FULL.spec, "o"),
    "heterogeneous": JobMeta("kueue/ns/g", "n", (MEMBER,), MIXED.spec),
    "foreign": JobMeta(group_keys.FOREIGN + "n1", "n", (), request(required=("n1",)).spec),
}
RECORDS = {
    "queued": JobRef(7, "n"),
    "granted": JobRef(7, "n", "s1", 99, "granted"),
    "returned": JobRef(7, "n", "s1", None, "returned", "kueue/ns/g"),
    "member": JobRef(7, "n", "", None, "granted", "g", Slot("n1", 0)),
    "replacement": JobRef(7, "n", "", None, "granted", "g", Slot("n1", 3, True)),
    "undone": JobRef(7, "n" + group_keys.UNDONE, "", None, "granted"),
    "adopted": JobRef(7, group_keys.adopted_nonce(7, 100), "", None, "granted"),
}


@pytest.fixture(params=COMMITS)
def stored(request):
    return recorded(request.param, "stored")


def test_the_admin_comment(stored):
    for name, text in stored["comments"].items():
        assert OWNER.read(text) == CLAIMS[name]
        assert OWNER.write(CLAIMS[name]) == text


def test_the_terms_are_understood(stored):
    claim = OWNER.read(stored["comments"]["heterogeneous"])
    assert [(each.size, each.members, each.packed, each.nodes) for each in claim.components] == [
        (Size(1, 1024, 0), 1, False, 1),
        (Size(2, 3, 4), 8, True, 5),
        (Size(1, 1024, 0), 1, False, 1),
    ]
    claims = [OWNER.read(stored["comments"][name]) for name in ("lone", "full", "heterogeneous")]
    assert [each.sharing for each in claims] == [request().sharing, FULL.sharing, MIXED.sharing]
    assert claims[1].priority_key == FULL.priority_key


def test_a_large_gang_lists_the_same_members(stored):
    members = tuple(Member("ns", f"p{number}", f"u{number}", 30) for number in range(4096))
    text = OWNER.write(JobMeta("g", "n", members, request().spec))
    assert hashlib.sha256(text.encode()).hexdigest() == stored["sha256OfTheLargestComment"]


def test_the_pod_condition(stored):
    for name, whole in stored["conditions"].items():
        pod = decode.pod(raw_pod(status={"conditions": [whole]}))
        assert (pod.job_ref, pod.unreadable_record) == (RECORDS[name], None)
        assert job_condition.write(RECORDS[name]) == whole["message"]
        assert writes._record(RECORDS[name], first=False) == whole


def _owner_object(ref):
    return Lookup(
        Parent(
            name=ref.name,
            uid=ref.uid,
            size=2,
            controller=Ref(JOB_SET, "ns", "set", "u-set") if ref.name == "set-a-0" else None,
            deadline=90 if ref.name == "limited" else None,
            startup_groups={"a": StartupGroup("first", 2, 2)},
            annotations={"slurm-bridge/gang": "true"} if ref.name in ("set", "whole") else {},
        )
    )


def test_group_keys_and_the_digest_of_annotations(stored):
    for sample in stored["groups"]:
        pod = decode.pod(sample["pod"])
        pod = replace(pod, workload=describe(pod, _owner_object)[0])
        assert (group_key(pod), annotation_hash([pod])) == (sample["key"], sample["edition"])


def test_drains(stored):
    for name, reason in stored["drains"].items():
        node = wire.Node(name="n1", state=["IDLE", "DRAIN"], reason=reason)
        status = node_mapping.status(node, OWNER.mark, Size())
        assert (status.our_cause, status.taken_out) == (getattr(nodes, name), False)
        assert nodes.encode_drain(OWNER.mark, status.our_cause) == reason


def test_node_metadata(stored):
    assert OWNER.mark == stored["mark"]
    assert nodes.is_mark(stored["mark"])
    node = NodeDefinition(name="n1", address="192.0.2.1", cpus=2, memory_mib=8, features={"batch"})
    assert node_mapping.node_conf(node, OWNER.mark) == stored["definition"]
    status = MachineStatus(state="mixed+drain", reason="why", native=Size(1, 2, 3))
    assert [report_of(status, None), report_of(None, "a problem")] == stored["reports"]


def test_the_leader_lease(stored):
    assert leader_lease_name("i") == stored["leaderLease"]


async def test_the_signature_and_its_key():
    stored = recorded("218d9e8", "stored")
    api = mock.Mock(call=mock.AsyncMock(return_value={"metadata": {"uid": "lease-uid"}}))
    signer = Signer(await signing_key(api, "ns", "i", create=False))
    api.call.assert_awaited_once_with("GET", stored["keyLease"])
    assert signer.read(stored["signature"]) == signer.sign(1798179300, "5f0c2a9be1d34a70")
    assert signer.read(stored["signature"].replace("/1/", "/2/")) is None
