"""The fields of a gang's source: each is honoured, or draws a warning that names it."""

import pytest

from bridge.k8s import parents
from bridge.model import workload
from bridge.model.workload import Lookup, Ref
from bridge.workloads.owners import describe
from tests.unit.samples import pod

VOLCANO = (workload.VOLCANO_POD_GROUP, {"annotations": {"scheduling.k8s.io/group-name": "g"}})
PLUGINS = (workload.PLUGINS_POD_GROUP, {"labels": {"scheduling.x-k8s.io/pod-group": "g"}})
NATIVE = (workload.NATIVE_POD_GROUP, {"pod_group": "g"})
GANG = {"schedulingPolicy": {"gang": {"minCount": 2}}}
DISRUPTED = [{"type": "DisruptionTarget"}]


def read(kind, spec, **rest):
    metadata = {"name": "g", "namespace": "ns", "uid": "g", "resourceVersion": "1"}
    return parents.parent(kind, {"metadata": metadata, "spec": spec, **rest})


def described(source, spec):
    kind, fields = source
    return describe(pod(**fields), lambda _: Lookup(read(kind, spec)))[0]


@pytest.mark.parametrize(
    ("source", "spec", "named"),
    [
        (VOLCANO, {"minMember": 2, "queue": "default", "minTaskMember": {"a": 2}}, []),
        (VOLCANO, {"minResources": {"cpu": 1}, "priorityClassName": "", "queue": None}, []),
        (VOLCANO, {"queue": "q", "subGroupPolicy": [{"name": "a"}]}, ["queue", "subGroupPolicy"]),
        (VOLCANO, {"minMember": 1, "minTaskMember": {"a": 2}}, ["minTaskMember"]),
        (VOLCANO, {"networkTopology": {"mode": "soft"}}, ["networkTopology"]),
        (PLUGINS, {"scheduleTimeoutSeconds": 9}, ["scheduleTimeoutSeconds"]),
        (PLUGINS, {"minTaskMember": {"a": 1}, "future": 1}, ["future", "minTaskMember"]),
        (NATIVE, {**GANG, "priority": 0, "disruptionMode": "Pod"}, []),
        (NATIVE, {**GANG, "priorityClassName": "high"}, ["priorityClassName"]),
    ],
)
def test_a_field_that_is_not_honoured_is_named(source, spec, named):
    found = [text.split()[2] for text in described(source, spec).warnings]
    assert found == [f"spec.{name}" for name in named]


@pytest.mark.parametrize(
    "key",
    [
        "volcano.sh/preemptable",
        "volcano.sh/sla-waiting-time",
        "scheduling.volcano.sh/queue-name",
        "kueue.x-k8s.io/pod-group-min-ready-count",
        "kueue.x-k8s.io/pod-group-pod-index-label",
        "kueue.x-k8s.io/pod-group-serving",
        "kueue.x-k8s.io/pod-index-offset",
        "kueue.x-k8s.io/retriable-in-group",
    ],
)
def test_so_is_an_annotation(key):
    kind, fields = VOLCANO
    annotations = {**fields["annotations"], key: "1"}
    (warning,) = described((kind, {"annotations": annotations}), {}).warnings
    assert f"{key} has no effect" in warning


def test_a_job_that_may_not_be_read_is_not_known_to_bear_a_deletion():
    member = pod(controller=Ref(workload.JOB, "ns", "j", "j"), **PLUGINS[1])
    assert describe(member, lambda _: Lookup(absence="is forbidden"))[0].gang.retries_left == 0


def test_min_resources_leaves_out_the_names_for_quotas():
    stated = {"cpu": 1.5, "memory": "1Ki", "pods": 3, "count/pods": "3", "requests.cpu": "2"}
    gang = described(PLUGINS, {"minResources": stated}).gang
    assert gang.min_resources == (("cpu", 1500), ("memory", 1024))


@pytest.mark.parametrize(
    "spec", [{"minResources": {"cpu": "many"}}, {"minResources": 3}, {"minTaskMember": {"a": "b"}}]
)
def test_a_bad_value_is_refused(spec):
    with pytest.raises(ValueError, match=r"many|min[A-Z]"):
        read(workload.VOLCANO_POD_GROUP, spec)


def policy(*rules):
    return {"podFailurePolicy": {"rules": rules}}


def on_codes(operator, *values):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": values}}


IGNORE = {"action": "Ignore", "onPodConditions": DISRUPTED}


@pytest.mark.parametrize(
    ("spec", "left"),
    [
        ({}, 4),
        ({"backoffLimit": 1}, 0),
        ({"backoffLimit": 1000}, 8),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 0}, 0),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 2}, 0),
        ({"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 3}, 8),
        (policy({**IGNORE, "onPodConditions": [{**DISRUPTED[0], "status": "False"}]}), 4),
        ({"backoffLimit": 0, **policy(IGNORE, on_codes("NotIn", 0))}, 8),
        (policy(on_codes("In", 42), IGNORE), 8),
        (policy(on_codes("NotIn", 42), IGNORE), 0),
        (policy({"action": "FailJob", "onPodConditions": DISRUPTED}), 0),
        (policy({"action": "Count", "onPodConditions": DISRUPTED}, IGNORE), 4),
    ],
)
def test_how_many_deletions_a_job_can_bear(spec, left):
    status = {"failed": 1, "uncountedTerminatedPods": {"failed": ["uid"]}}
    assert read(workload.JOB, {"parallelism": 8, **spec}, status=status).retries_left == left
