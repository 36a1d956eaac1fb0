"""The tenant rule `creators`, and the record that the webhook signs for it."""

import base64
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import plain_yaml
from bridge.admission.creators import CreatorRecorder, records_for
from bridge.formats import creator
from bridge.formats.creator import CREATOR_ANNOTATION, Creator
from bridge.k8s.creators import verified
from bridge.model.errors import NotAllowedError
from bridge.model.policy import Policy
from bridge.workloads.creators import creator_of, rules_of
from bridge.workloads.request import read_group_spec
from bridge.workloads.tenants_setting import read_tenants
from tests.unit.samples import inventory, machine, pod

KEY, NOW = b"key", 1000
TENANTS = """
ns:
  creators: {"*@uni.org": "*", "guest-*@uni.org": guest, a.smith@uni.org: alice, "oidc:*": "*"}
"""


def created_by(user, name="p", **options):
    made = pod(name, created=NOW, **options)
    record = creator.encode(KEY, "ns", creator.POD, Creator(user, NOW))
    return replace(made, annotations={**made.annotations, CREATOR_ANNOTATION: record})


def request_of(*members, tenants=TENANTS, running=False):
    policy = Policy(tenancy=read_tenants(plain_yaml.load(tenants)))
    return read_group_spec(members, "p", policy, inventory(machine()), running=running).request


@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("carol@uni.org", "carol"),
        ("a.smith@uni.org", "alice"),
        ("guest-7@uni.org", "guest"),
        ("oidc:dan", "dan"),
    ],
)
def test_the_most_specific_key_applies(name, user):
    assert request_of(created_by(name)).user == user


@pytest.mark.parametrize(
    "name",
    ["root@uni.org", "Slurm@uni.org", "0@uni.org", "@uni.org", "*@uni.org", "a@uni.org.example"],
)
def test_a_creator_with_no_user_is_refused_or_gets_the_default(name):
    with pytest.raises(NotAllowedError, match=r"`tenants\.ns\.creators`"):
        request_of(created_by(name))
    assert request_of(created_by(name), tenants=f"{TENANTS}  user: shared").user == "shared"


def test_a_pod_with_no_record_never_gets_the_default_unless_it_runs_already():
    tenants = f"{TENANTS}  user: {{default: shared, allowed: '*'}}"
    with pytest.raises(NotAllowedError, match="has not recorded"):
        request_of(pod(), tenants=tenants)
    assert request_of(pod(job={"user-id": "eve"}), tenants=tenants, running=True).user == "shared"


def test_an_empty_rule_turns_off_a_wider_one():
    assert request_of(pod(), tenants="{'*': {creators: {a: b}}, ns: {creators: {}}}").user is None


def test_a_gang_has_one_user():
    with pytest.raises(NotAllowedError, match="Slurm users ann and dan"):
        request_of(created_by("oidc:ann", "a"), created_by("oidc:dan", "d"))
    assert request_of(created_by("oidc:ann", "a"), created_by("ann@uni.org", "b")).user == "ann"


def test_a_queued_job_is_forbidden_only_once_its_creator_maps_to_someone_else():
    members = [created_by("oidc:ann")]
    spec = request_of(*members).spec
    found = [
        rules_of(members, read_tenants(plain_yaml.load(each))).forbids(spec, [])
        for each in (TENANTS, "ns: {creators: {'*': other}}", "ns: {creators: {x: ann}}")
    ]
    assert found == [False, True, True]


@pytest.mark.parametrize(
    "rule", ["[a]", "{a: ''}", "{a: [b]}", "{a: '*'}", "{'*': 'x-*'}", "{'*a*': b}", "{a: 'b c'}"]
)
def test_a_bad_rule_is_refused_with_its_place(rule):
    with pytest.raises(ValueError, match=r"ns\.creators"):
        read_tenants(plain_yaml.load(f"ns: {{creators: {rule}}}"))


def test_a_record_counts_only_with_its_key_in_its_namespace_and_at_its_time():
    real = created_by("ann")
    assert creator_of(verified(real, KEY)) == "ann"
    copies = (replace(real, namespace="other"), replace(real, created=NOW + 61))
    found = [verified(real, b"other"), verified(real, None), *(verified(c, KEY) for c in copies)]
    assert [*map(creator_of, found)] == [None] * 4


@given(st.text(min_size=1), st.text())
def test_any_user_is_read_back_and_no_other_text_is_a_record(user, text):
    record = creator.encode(KEY, "ns", creator.POD, Creator(user, NOW))
    assert creator.decode(KEY, "ns", creator.POD, record) == Creator(user, NOW)
    assert creator.decode(KEY, "ns", creator.POD, text) is None
    assert creator.decode(KEY, "ns", creator.POD, f"{record}{text}x") is None


def sent(user, raw, old=None):
    return {"namespace": "ns", "userInfo": {"username": user}, "object": raw, "oldObject": old}


def review(user, raw, old=None):
    (record,) = {*records_for(sent(user, raw, old), KEY, NOW, ["operator"]).values()}
    return record


def workload(kind, record=None, **spec):
    template = {"metadata": {"annotations": {CREATOR_ANNOTATION: record}}, "spec": spec}
    return {"kind": kind, "metadata": {"name": "web"}, "spec": {"template": template}}


@pytest.mark.parametrize(
    ("sender", "owner", "expected"),
    [
        ("system:serviceaccount:kube-system:replicaset-controller", "web-5d4f", "ann"),
        ("system:serviceaccount:kube-system:replicaset-controller", "web-copy-5d4f", None),
        ("bob", "web-5d4f", "bob"),
    ],
)
def test_only_a_controller_passes_on_a_templates_creator(sender, owner, expected):
    annotations = {CREATOR_ANNOTATION: review("ann", workload("Deployment"))}
    owners = [{"kind": "ReplicaSet", "name": owner}]
    raw = {"kind": "Pod", "metadata": {"annotations": annotations, "ownerReferences": owners}}

    found = creator.decode(KEY, "ns", creator.POD, review(sender, raw) or "")

    assert (found and found.user) == expected


def test_a_job_keeps_its_creator_when_a_queueing_system_edits_its_template():
    record = review("ann", workload("Job"))
    edited = workload("Job", record, nodeSelector={"a": "b"})
    assert review("kueue", edited, workload("Job", record)) == record


def of_operator(kind, record=None, images=("a", "b"), **spec):
    templates = (workload(kind, record, containers=[{"image": each}], **spec) for each in images)
    roles = {f"role/{at}": each["spec"] for at, each in enumerate(templates)}
    return {"kind": kind, "metadata": {"name": "web"}, "spec": {"roles": roles}}


@pytest.mark.parametrize(
    ("sender", "kind", "owner", "expected"),
    [
        ("operator", "JobSet", "JobSet/web", "ann"),
        ("operator", "PyTorchJob", "PyTorchJob/web", "ann"),
        ("operator", "LeaderWorkerSet", "Pod/web-3", "ann"),  # a leader owns its workers' set
        ("operator", "JobSet", "JobSet/other", "operator"),
        ("operator", "JobSet", "TFJob/web", "operator"),
        ("operator", "Deployment", "Deployment/web", "operator"),
        ("bob", "JobSet", "JobSet/web", "bob"),
    ],
)
def test_only_a_listed_operator_passes_on_the_creator_of_its_object(sender, kind, owner, expected):
    record = review("ann", (workload if kind == "Deployment" else of_operator)(kind))
    made = workload("StatefulSet", record)
    made["metadata"]["ownerReferences"] = [
        dict(zip(("kind", "name"), owner.split("/"), strict=True))
    ]

    assert creator.decode(KEY, "ns", "StatefulSet/web", review(sender, made)).user == expected


def test_a_change_of_what_any_template_runs_gives_all_of_them_to_its_author():
    old = of_operator("TFJob", record := review("ann", of_operator("TFJob")))
    edits = ({"nodeSelector": {"a": "b"}}, {"images": ("a", "c")}, {"images": ("a", "b", "b")})

    found = [review("bob", of_operator("TFJob", record, **each), old) for each in edits]

    assert [creator.unverified(each).user for each in found] == ["ann", "bob", "bob"]


async def test_no_copied_record_stays_anywhere_in_an_operators_object():
    async def key():
        return KEY

    anns = review("ann", of_operator("JobSet"))
    raw = of_operator("JobSet", anns)
    raw["metadata"]["annotations"] = {CREATOR_ANNOTATION: anns}
    raw["spec"]["roles"]["role/1"]["template"]["metadata"] = "not validated yet"

    patch = json.loads(
        base64.b64decode((await CreatorRecorder(key).mutate(sent("bob", raw)))["patch"])
    )

    bobs = {CREATOR_ANNOTATION: review("bob", of_operator("JobSet"))}
    assert {each["path"]: each["value"]["annotations"] for each in patch} == {
        "/metadata": {},
        "/spec/roles/role~10/template/metadata": bobs,
        "/spec/roles/role~11/template/metadata": bobs,
    }
