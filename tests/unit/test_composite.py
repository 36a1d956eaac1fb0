"""The tree of a CompositePodGroup, and which of its pods can start."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.formats.names import JOB_ANNOTATION_PREFIX as PREFIX
from bridge.formats.names import KUEUE_PREFERRED_TOPOLOGY, KUEUE_REQUIRED_TOPOLOGY
from bridge.model import workload as kinds
from bridge.model.errors import InvalidRequestError
from bridge.model.job import JobMeta, JobRef
from bridge.model.workload import Lookup
from bridge.reconcile.groups.gangs.membership import membership_of
from bridge.reconcile.groups.group import Group
from bridge.workloads.annotations import options_of
from bridge.workloads.group_key import group_key
from bridge.workloads.owners import describe
from bridge.workloads.pod_sets import check_topology, topology_warnings
from bridge.workloads.request import agreed_options
from tests.unit.samples import job, pod
from tests.unit.test_gangs import JOB_REF, OPT_IN, described, raw

KEY = "compositepodgroup/ns/R"


def group(name, parent, least, annotations=None, **spec):
    """A name in capitals is a composite's."""
    kind, key = kinds.NATIVE_POD_GROUP, "minCount"
    if name.isupper():
        kind, key = kinds.COMPOSITE_POD_GROUP, "minGroupCount"
    policy = {"gang": {key: least}} if least else {"basic": {}}
    spec |= {"parentCompositePodGroupName": parent, "schedulingPolicy": policy}
    return kind, raw(name, spec, annotations=annotations or {})


def within(key):
    return {"schedulingConstraints": {"topology": [{"key": key}]}}


def members(tree, *names, **fields):
    return [described(tree, name=name, pod_group=name[0], **fields) for name in names]


def names(pods):
    return [pod.name for pod in pods]


@pytest.mark.parametrize(
    ("above", "problem"),
    [
        ([group("R", "R", 1)], "form a cycle"),
        ([group(n, p, 1) for n, p in ("RS", "ST", "TU", ("U", None))], "more than 4 levels"),
        (
            [group("R", None, None, **within("rack"))],
            "groups of the CompositePodGroup R in one rack",
        ),
        (
            [group("R", "S", 1, **within("rack")), group("S", None, 1, **within("zone"))],
            "different topology keys in the CompositePodGroup R and in the CompositePodGroup S",
        ),
    ],
)
def test_a_tree_that_cannot_be_honoured_says_why(above, problem):
    gang = members([group("a", "R", 1), *above], "a1")[0].workload.gang
    assert (gang.size, gang.invalid) == (None, True)
    assert problem in gang.problem


def test_a_basic_pod_group_leaves_the_gang_to_another_source_and_keeps_its_annotations():
    tree = [
        group("a", None, None, {f"{PREFIX}qos": "q"}),
        (kinds.JOB, raw("job", {"parallelism": 3}, annotations=OPT_IN)),
    ]
    (pod,) = members(tree, "a1", controller=JOB_REF)
    assert (pod.workload.gang.key, pod.workload.gang.size) == ("job/ns/job/uid-job", 3)
    assert options_of(pod).qos == "q"


def test_a_basic_pod_groups_topology_is_not_lost_to_another_source():
    tree = [
        group("a", None, None, **within("rack")),
        (kinds.JOB, raw("job", {"parallelism": 3}, annotations=OPT_IN)),
    ]
    (pod,) = members(tree, "a1", controller=JOB_REF)
    assert "Give the PodGroup the gang policy" in pod.workload.gang.problem


def test_a_pod_groups_topology_overrides_a_preference_and_not_another_requirement():
    def annotated(key, label):
        (pod,) = members([group("a", None, 2, **within("rack"))], "a1")
        return replace(pod, annotations={key: label})

    check_topology([annotated(KUEUE_REQUIRED_TOPOLOGY, "rack")])
    with pytest.raises(InvalidRequestError, match="the PodGroup a has a topology constraint"):
        check_topology([annotated(KUEUE_REQUIRED_TOPOLOGY, "zone")])
    (warning,) = topology_warnings(annotated(KUEUE_PREFERRED_TOPOLOGY, "zone"))
    assert "has no effect, since the PodGroup a" in warning


def test_pod_groups_may_differ_in_the_jobs_name_but_not_in_its_account():
    def options(key):
        leaves = (group(name, "R", 1, {PREFIX + key: name}) for name in "ab")
        return agreed_options(
            members([group("R", None, 2, {f"{PREFIX}qos": "q"}), *leaves], "a1", "b1")
        )

    assert (options("job-name").job_name, options("job-name").qos) == ("a", "q")
    with pytest.raises(InvalidRequestError, match="differ in the annotation"):
        options("account")


TREE = [group("R", None, 2), group("a", "R", 1), group("b", "R", 2), group("c", "R", 2)]


def test_a_group_that_is_complete_just_after_the_start_does_not_cost_the_gang_its_job():
    pods = members(TREE, "a1", "c1", "c2", "b1", "b2")
    meta = JobMeta(KEY, "nonce", tuple(pod.member for pod in pods[:3]), {"members": 3})
    found = membership_of(Group.of(KEY, tuple(pods)), replace(job(), meta=meta))
    assert (names(found.members), names(found.left_out)) == (["a1", "c1", "c2"], ["b1", "b2"])


@pytest.mark.parametrize(("controller", "starting"), [(JOB_REF, ["b1", "b2"]), (None, [])])
def test_a_group_that_has_finished_counts_if_it_is_of_the_same_run(controller, starting):
    done = members(TREE, "a1", controller=controller, node="n1", succeeded=True, stopped=True)
    waiting = members(TREE, "b1", "b2", controller=JOB_REF)
    assert names(membership_of(Group.of(KEY, (*done, *waiting)), None).members) == starting


def test_a_pod_that_went_alone_returns_when_the_pods_that_it_relied_on_are_gone():
    late, running = members(TREE, "a1"), members(TREE, "b1", "b2", node="n1")
    assert membership_of(Group.of(KEY, tuple(running), tuple(late)), None) is None
    assert membership_of(Group.of(KEY, (), tuple(late)), None).rejoining == late


@pytest.mark.parametrize(
    ("found", "key"),
    [
        (Lookup(due=True), KEY),
        (Lookup(absence="cannot be read at present", unreadable=True), KEY),
        (Lookup(absence="does not exist", gone=True), "podgroup/ns/a"),
    ],
)
def test_a_queued_pod_stays_in_its_gang_until_its_pod_group_has_been_read(found, key):
    queued = pod(pod_group="a", job_ref=JobRef(7, "nonce", gang=KEY))
    assert group_key(replace(queued, workload=describe(queued, lambda _: found)[0])) == key


def test_the_groups_together_may_have_no_more_pods_than_a_gang():
    tree = [group("R", None, 2), group("a", "R", 1), group("b", "R", 4096)]
    first, other = members(tree, "a1", "b1")
    pods = (first, *(replace(other, uid=str(number)) for number in range(4096)))
    unmet = membership_of(Group.of(KEY, pods), None).unmet
    assert str(unmet) == "The CompositePodGroup R asks for 4097 pods; a gang has at most 4096."


@given(st.lists(st.integers(1, 3), min_size=6, max_size=6), st.text("abcd", min_size=1, max_size=9))
def test_whatever_starts_has_the_minimum_of_every_group_above_it(minimums, letters):
    least = dict(zip("RSabcd", minimums, strict=True))
    parents = {"R": None, "S": "R", "a": "S", "b": "S", "c": "R", "d": "R"}
    tree = [group(name, parent, least[name]) for name, parent in parents.items()]
    pods = members(tree, *(f"{letter}{at}" for at, letter in enumerate(letters)))

    def complete(name, some):
        children = (complete(child, some) for child, up in parents.items() if up == name)
        return sum(children) + Counter(pod.name[0] for pod in some)[name] >= least[name]

    def may_start(name, some):
        return name is None or (complete(name, some) and may_start(parents[name], some))

    found = membership_of(Group.of(KEY, tuple(pods)), None)

    assert bool(found.unmet) != complete("R", pods)
    for together in (found.members, *([each] for each in found.leaving)):
        assert all(may_start(pod.name[0], together) for pod in together)
    if found.members:
        assert not any(may_start(p.name[0], pods) for p in found.left_out)
        assert len([*found.members, *found.extras, *found.left_out]) == len(pods)
