"""Whatever the API server accepts in a field that we parse gives a value, or a reason."""

import asyncio
import difflib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.admission import clusters
from bridge.admission.review import Reviewer
from bridge.formats import names
from bridge.k8s import decode, parents
from bridge.model import workload as kinds
from bridge.model.errors import InvalidRequestError
from bridge.model.pod import Waiting
from bridge.model.policy import Policy
from bridge.model.quantity import parse_amount
from bridge.model.text import MAX_MESSAGE
from bridge.placement import filters
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.external_nodes import definition_of
from bridge.reconcile.groups import actions as do
from bridge.workloads import ranks
from bridge.workloads.annotations import KEYS, warnings_of
from bridge.workloads.group_key import group_key
from tests.unit.deciding import run
from tests.unit.samples import NOW, asking, inventory, pod, raw_pod
from tests.unit.test_gangs import JOB_REF, OPT_IN, described, gang, kueue, raw

LWS = "leaderworkerset.sigs.k8s.io"
ZEROS = "0" * 5000  # int() takes 4,300 digits
ODD = (
    "", " ", "2", "true", "batch", "gpu:2", "1-2", "-1", "\x00", "a\nb", "\ufeff", "\u0663", "²",
    "{0}%s", "../..", ZEROS + "2", "9" * 5000, "0" * 1000 + "2", "9" * 1000, f"1e{'9' * 1000}",
    f"gpu:{'9' * 1000}", f"1-{'9' * 5000}", f"1{' ' * 1000}x", "a:" * 500, "," * 1000, "x" * 2**17,
)  # fmt: skip
TEXT = st.sampled_from(ODD) | st.text("0123456789+-.:,eEgiGk ", max_size=8) | st.text(max_size=8)
LABEL = st.sampled_from(["", "0", "2", "a", "true", "1e9", "1_0", "9" * 63, "0" * 62 + "2"])
INT32 = st.sampled_from([-(2**31), -1, 0, 1, 2, 4097, 2**31 - 1])
INT64 = INT32 | st.sampled_from([-(2**63), 2**63 - 1])
DIGITS = st.sampled_from(["0", "1", "25", ZEROS + "1", "9" * 5000])
QUANTITY = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "+"]),
    DIGITS,
    st.just("") | DIGITS.map(".{}".format),
    st.sampled_from(["", "n", "m", "Ki", "E", "Ei", "e3", f"e{ZEROS}3", "e999999999", "E-999999"]),
)
RESOURCES = st.dictionaries(
    st.sampled_from(
        ["cpu", "memory", "pods", "nvidia.com/gpu", f"{names.DEVICE_CLASS_PREFIX}dra.cpu"]
    ),
    QUANTITY,
    max_size=2,
)
ANNOTATION_KEYS = [*KEYS.values(), *names.GANG_ANNOTATIONS, "slurm-bridge/x", "Slurm.io/QOS"]
LABEL_KEYS = [
    *ranks._INDEXES, *ranks._LEADERS, names.KUEUE_GROUP, names.JOB_ID_LABEL, f"{LWS}/group-key",
    f"{LWS}/name", f"{LWS}/group-index", "scheduling.x-k8s.io/pod-group", "fluence.group-size",
    "jobset.sigs.k8s.io/replicatedjob-name",
]  # fmt: skip
ANNOTATIONS = st.dictionaries(st.sampled_from(ANNOTATION_KEYS), TEXT, max_size=3)
LABELS = st.dictionaries(st.sampled_from(LABEL_KEYS), LABEL, max_size=4)
JOB_SPEC = st.fixed_dictionaries(
    {}, optional={"parallelism": INT32, "completions": INT32, "activeDeadlineSeconds": INT64}
)


def settle(*pods):
    """Each pod is asked of Slurm, is told why not, joins a pool, or leaves its gang of one."""
    for key in {group_key(each) for each in pods}:
        group = [each for each in pods if group_key(each) == key]
        *earlier, last = run(group, [], key=key, status_stale_since=NOW - 60)
        if isinstance(last, do.SaveRetries):
            *earlier, last = run(group, [], key=key)
        assert sum(isinstance(each, do.Notify) for each in earlier) <= 7 * len(group)
        if isinstance(last, do.Submit):
            assert last.request.name.isprintable()
            assert len(json.dumps(last.request.spec)) < 20_000
        elif isinstance(last, do.SetStatus):
            assert 0 < len(last.waiting.message) <= MAX_MESSAGE
        else:
            assert isinstance(last, do.Regroup | do.TryTolerate | do.JoinPool)


@pytest.mark.parametrize("key", ANNOTATION_KEYS)
def test_every_odd_value_of_every_annotation(key):
    scenes = [({}, {})]
    if key in names.GANG_ANNOTATIONS:
        sizes = {names.KUEUE_SIZE: "2", names.LWS_SIZE: "2"}
        scenes += [({label: "g"}, sizes) for label in (names.KUEUE_GROUP, f"{LWS}/group-key")]
    for labels, others in scenes:
        for value in ODD:
            fields = {"labels": labels, "annotations": {**others, key: value}}
            settle(described(name="a", **fields), described(name="b", **fields))


@given(LABELS, LABELS, ANNOTATIONS)
def test_pods(shared, own, annotations):
    settle(
        described(name="a", labels=shared, annotations=annotations),
        described(name="b", labels=own | shared, annotations=annotations),
    )


@given(LABELS, LABELS)
def test_ranks_do_not_depend_on_the_order_of_arrival(one, other):
    pods = [pod("a-" + "9" * 250, labels=one), pod("a-1", labels=other)]
    assert ranks.in_rank_order(pods) == ranks.in_rank_order(pods[::-1])


@settings(max_examples=100)
@given(JOB_SPEC, INT32, TEXT, ANNOTATIONS, st.booleans())
def test_owners(spec, count, failed, annotations, in_job_set):
    status = {"succeeded": count, "failedIndexes": failed}
    owner = (kinds.JOB_SET, "set") if in_job_set else None
    jobs = [{"name": "a", "replicas": count, "template": {"spec": spec}}]
    objects = [
        (kinds.JOB, raw("job", spec, status, owner, annotations=OPT_IN | annotations)),
        (kinds.JOB_SET, raw("set", {"replicatedJobs": jobs}, annotations=OPT_IN)),
    ]
    labels = {"jobset.sigs.k8s.io/replicatedjob-name": "a"}
    settle(*(described(objects, name=name, controller=JOB_REF, labels=labels) for name in "ab"))


@pytest.mark.parametrize("odd", ["x", "-", "1-", "9-3", "1-2-3", "9" * 5000], ids=lambda t: t[:5])
def test_what_is_no_index_in_failed_indexes_is_skipped(odd):
    status = {"failedIndexes": f"0,{odd},2-3"}
    job = parents.parent(kinds.JOB, raw("job", {"parallelism": 5}, status))
    assert (job.size, job.done) == (2, 3)


@settings(max_examples=100)
@given(
    st.sampled_from(
        [
            (kinds.PLUGINS_POD_GROUP, {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}),
            (kinds.VOLCANO_POD_GROUP, {"annotations": {names.VOLCANO_GROUP: "g"}}),
            (kinds.NATIVE_POD_GROUP, {"pod_group": "g"}),
            (kinds.WORKLOAD, {"spec": {"workloadRef": {"name": "g", "podGroup": "a"}}}),
        ]
    ),
    INT32,
    ANNOTATIONS,
)
def test_pod_groups(source, size, annotations):
    (kind, fields), policy = source, {"gang": {"minCount": size}}
    groups = [{"name": "a", "policy": policy}]
    spec = {"minMember": size, "schedulingPolicy": policy, "podGroups": groups}
    objects = [(kind, raw("g", spec, annotations=annotations))]
    assert gang(objects, **fields).size == (max(size, 1) if size <= 4096 else None)
    settle(*(described(objects, name=name, **fields) for name in "ab"))


@settings(max_examples=100)
@given(RESOURCES, RESOURCES, INT64)
def test_quantities(requests, limits, grace):
    spec = {"containers": [asking(requests, limits)], "terminationGracePeriodSeconds": grace}
    settle(pod(spec=spec))
    status = {"containerStatuses": [{"allocatedResources": limits, **asking(limits, requests)}]}
    foreign = decode.foreign_pod(raw_pod(nodeName="n1", status=status, **spec))
    assert all(0 < amount < 2**63 for _, amount in foreign.needs.requests)


def test_leading_zeros_change_no_number():
    assert kueue(ZEROS + "2").size == 2
    assert parse_amount("cpu", f"{ZEROS}1.5{ZEROS}e{ZEROS}1") == 15_000
    assert parse_amount("cpu", f"1.{ZEROS}1") == 1001


@settings(max_examples=100)
@given(
    st.dictionaries(
        st.sampled_from([names.NODE_NAME_LABEL, names.GPU_TYPE_LABEL, names.EXTERNAL_NODE_LABEL]),
        LABEL,
    ),
    st.dictionaries(
        st.sampled_from([names.PARTITIONS_ANNOTATION, names.TOPOLOGY_ANNOTATION]), TEXT
    ),
    RESOURCES,
    LABEL,
    TEXT,
)
def test_nodes(labels, annotations, allocatable, taint, bound):
    status = {
        "allocatable": {"cpu": "4", "memory": "8Gi", **allocatable},
        "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}],
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    spec = {"taints": [{"key": "a", "value": taint, "effect": "NoSchedule"}]}
    node = decode.node(raw("n1", spec, status, labels=labels, annotations=annotations))
    needs = pod(spec={"tolerations": [{"key": "a", "operator": "Gt", "value": bound}]}).needs
    info = ClusterSnapshot(inventory(), [node], Policy()).info(node.slurm_name)
    assert str(
        filters.rejection(needs, info, filters.CONSTRAINT_FILTERS) or "tainted a"
    ).startswith("tainted a")
    try:
        outcome = definition_of(node, [], {}, Policy(), inventory()).topology
    except InvalidRequestError as error:
        outcome = str(error)
    assert len(outcome) <= MAX_MESSAGE


def unknown_keys(count, tail=""):
    return {f"key-{number:04}{tail}": "x" for number in range(count)}


def test_thousands_of_unknown_keys_draw_a_few_warnings_and_as_few_searches(monkeypatch):
    searched = []
    monkeypatch.setattr(difflib, "get_close_matches", lambda word, *_, **__: searched.append(word))
    *named, rest = warnings_of(pod(job=unknown_keys(4000)))
    assert searched == ["key-0000", "key-0001", "key-0002"]
    assert all(key in text for key, text in zip(searched, named, strict=True))
    assert rest == "slurm-bridge ignores 3997 more unknown annotations."
    assert len(warnings_of(pod(job=unknown_keys(3)))) == 3


def test_a_long_reason_is_cut_once_so_that_it_is_written_once():
    gated = pod(gates=tuple(unknown_keys(4000)))
    (status,) = run([gated], [])
    assert len(status.waiting.message) == MAX_MESSAGE
    stored = Waiting(status.waiting.reason, status.waiting.message)
    assert run([pod(gates=gated.gates, waiting=stored)], []) == []


def reviewed(annotations):
    template = {"spec": {"containers": [{}]}}
    job = {"kind": "Job", **raw("j" * 253, {"template": template}, annotations=annotations)}
    return asyncio.run(
        Reviewer(Policy(), {"": clusters.Cluster(Policy(), None)}).validate(
            {"object": job, "namespace": "ns"}
        )
    )


def test_the_webhook_is_brief():
    prefix = names.JOB_ANNOTATION_PREFIX
    unknown = {prefix + key: "x" for key in unknown_keys(2000, "x" * 50)}
    assert [len(each) <= 512 for each in reviewed(unknown)["warnings"]] == [True] * 4
    message = reviewed(dict.fromkeys(KEYS.values(), "\x00" * 100))["status"]["message"]
    assert len(message) == MAX_MESSAGE
