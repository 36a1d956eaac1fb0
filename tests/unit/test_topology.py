"""The request of a gang that asks for one topology domain."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.formats.names import KUEUE_PREFERRED_TOPOLOGY, KUEUE_REQUIRED_TOPOLOGY
from bridge.model.errors import InvalidRequestError
from bridge.model.inventory import Capabilities
from bridge.model.job import Phase
from bridge.model.policy import Policy
from bridge.model.reasons import topology
from bridge.model.resources import Gres
from bridge.model.selector import Requirement
from bridge.model.storage import Storage
from bridge.model.topology import DomainState, PodSet
from bridge.model.workload import Gang, Workload
from bridge.placement.changes import ClusterChange, Interest
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.features import may_satisfy
from bridge.reconcile.planning import group_spec_of, plan_request
from bridge.slurmrest.jobs.job_mapping import amendments, describe
from bridge.workloads.annotations import warnings_of
from tests.unit.samples import asking, inventory, job, machine, node, pod

RACK = "example.com/rack"
REQUIRED, PREFERRED = {KUEUE_REQUIRED_TOPOLOGY: RACK}, {KUEUE_PREFERRED_TOPOLOGY: RACK}
IN_GANG = Workload(gang=Gang(key="kueue/ns/train", name="ns/train"))


def pods(count, annotations=REQUIRED, name="train", cpus=4, labels=None, **options):
    spec = {"containers": [asking({"cpu": str(cpus)})]}
    made = (pod(f"{name}-{n}", options, spec, workload=IN_GANG) for n in range(count))
    return [
        replace(each, annotations={**each.annotations, **annotations}, labels=labels or {})
        for each in made
    ]


def racks(names="a1 a2 b1 b2 c1 c2", features=None, *, heterogeneous=True, **changed):
    """A node's rack is its name but for the last digit. Those that begin with x are in none."""
    machines, nodes = [], []
    for name in names.split():
        own = frozenset(features(name) if features else ())
        machines.append(replace(machine(name), features=own, **changed.get(name, {})))
        nodes.append(node(name, labels={"name": name, **({RACK: name[:-1]} if name < "x" else {})}))
    known = inventory(*machines, capabilities=Capabilities(heterogeneous=heterogeneous))
    return ClusterSnapshot(known, nodes, Policy(partition="batch"))


def by_rack(name):
    return {"everywhere", f"rack-{name[:-1]}"}


def plan(members, cluster, free="", pending=None, **state):
    policy, machines = Policy(partition="batch"), cluster.inventory.machines
    domains = DomainState(free={name: machines[name].size for name in free.split()}, **state)
    spec = group_spec_of(members, "ns/train", cluster, policy)
    return plan_request(spec, members, cluster, Storage(), policy, job=pending, domains=domains)


def allowed(request, cluster):
    names = cluster.inventory.machines
    return [" ".join(n for n in names if n not in part.excluded) for part in request.components]


def test_a_gang_without_the_annotations_stores_nothing_of_topology():
    request = plan(pods(2, {}), racks(features=by_rack))

    assert not request.spec.keys() & {"domains", "one_of", "prefer"}
    assert request.excluded == ()


def test_slurm_is_offered_the_feature_of_each_rack_that_could_hold_the_gang():
    cluster = racks("a1 a2 b1 b2 c1 x1", by_rack)

    request = plan(pods(2), cluster)

    assert describe(request, "", external=True)["constraints"] == "[rack-a|rack-b]"
    assert allowed(request, cluster) == ["a1 a2 b1 b2"]


def test_a_preference_for_features_excludes_nothing():
    body = describe(plan(pods(2, PREFERRED), racks(features=by_rack)), "", external=True)

    assert body["prefer"] == "[rack-a|rack-b|rack-c]"
    assert not body.keys() & {"constraints", "excluded_nodes"}


def test_a_preference_that_cannot_be_met_does_not_slow_a_gang_that_could_start():
    cluster = racks(features=by_rack)

    assert plan(pods(2, PREFERRED), cluster, "a1 b1") == plan(pods(2, {}), cluster)


@pytest.mark.parametrize(
    "cluster",
    [
        racks(features=lambda name: by_rack(name) if name != "b2" else ()),
        racks(features=lambda name: by_rack("a1" if name == "b2" else name)),
        racks(features=lambda name: {f"rack|{name[0]}"}),
        racks(features=lambda name: {name[0] * 400}),
        racks("a1 a2 " + " ".join(f"r{n}1 r{n}2" for n in range(64)), by_rack),
    ],
    ids=["missing", "wrong", "no name", "too long", "too many"],
)
def test_the_bridge_picks_the_rack_if_features_do_not_serve(cluster):
    request = plan(pods(2), cluster)

    assert (request.one_of, allowed(request, cluster)) == ((), ["a1 a2"])
    assert request.spec["domains"] == f"{RACK}=a"


def test_a_pending_job_is_updated_in_place_when_the_features_stop_serving():
    queued = job(Phase.PENDING, asked=plan(pods(2), racks(features=by_rack)))

    request = plan(pods(2), racks(), pending=queued)

    changes = {"constraints": "", "excluded_nodes": ["b1", "b2", "c1", "c2"]}
    assert amendments(queued.meta.spec, request) == [changes]


def test_the_fullest_rack_with_room_is_taken():
    cluster = racks("a1 a2 b1 b2 b3 c1 c2 c3")

    assert allowed(plan(pods(2), cluster, "a1 b1 b2 b3 c1 c2"), cluster) == ["c1 c2 c3"]


def test_a_rack_must_have_the_features_and_the_gres_that_the_pods_ask_for():
    typed = {"gres": (Gres("gpu", "h100", 2),)}
    cluster = racks(features=by_rack, c1=typed, c2=typed)

    assert allowed(plan(pods(2, constraints="rack-b"), cluster, "a1 a2"), cluster) == ["b1 b2"]
    assert allowed(plan(pods(2, gres="gpu:h100:1"), cluster, "a1 a2"), cluster) == ["c1 c2"]


@pytest.mark.parametrize(
    ("reason", "free", "may_move", "rack"),
    [
        ("Resources", "b1 b2", True, "b"),
        ("Resources", "b1 b2", False, "a"),
        ("Resources", "a1 a2 a3 b1 b2", True, "a"),
        ("Resources", "b1 c1", True, "a"),
        ("JobHeldUser", "b1 b2", True, "a"),
    ],
)
def test_when_a_pending_job_moves(reason, free, may_move, rack):
    cluster = racks("a1 a2 a3 b1 b2 c1 c2")
    queued = job(Phase.PENDING, asked=plan(pods(2), cluster), reason=reason)

    request = plan(pods(2), cluster, free, queued, may_move=may_move)

    assert request.domains == ((RACK, rack),)
    assert amendments(queued.meta.spec, request) is not None


@pytest.mark.parametrize(
    ("reason", "is_new", "kept"), [("", True, True), ("Priority", True, False), ("", False, False)]
)
def test_a_preferred_rack_is_kept_only_until_slurm_has_tried_it(reason, is_new, kept):
    members, cluster = pods(2, PREFERRED), racks()
    queued = job(Phase.PENDING, asked=plan(members, cluster, "b1 b2"), reason=reason)

    request = plan(members, cluster, "b1 b2", queued, is_new=is_new)

    assert amendments(queued.meta.spec, request) == [{} if kept else {"excluded_nodes": [""]}]


def two_pod_sets(count, annotations=REQUIRED):
    label = "jobset.sigs.k8s.io/replicatedjob-name"
    return [p for name in "pq" for p in pods(count, annotations, name, labels={label: name})]


def test_each_pod_set_gets_a_free_rack_and_keeps_it():
    cluster = racks()

    request = plan(two_pod_sets(2), cluster, "a1 b1 b2 c1 c2")

    assert allowed(request, cluster) == ["b1 b2", "c1 c2"]
    assert plan(two_pod_sets(2), cluster, "", job(Phase.PENDING, asked=request)) == request


def test_pod_sets_of_one_group_share_a_rack():
    grouped = {**REQUIRED, "kueue.x-k8s.io/podset-group-name": "both"}

    assert isinstance(plan(two_pod_sets(2, grouped), racks()), topology.NoDomainFits)


def test_without_heterogeneous_jobs_all_pod_sets_need_the_same_rack():
    cluster = racks("a1 b1 c1 c2", heterogeneous=False)

    assert allowed(plan(two_pod_sets(1), cluster), cluster) == ["c1 c2"]
    assert isinstance(plan(two_pod_sets(2), cluster), topology.DomainsDoNotFitTogether)


def test_a_head_without_the_annotation_may_run_outside_every_rack():
    cluster = racks("a1 a2 x1")

    request = plan([*pods(1, {}, "head"), *pods(2)], cluster)

    assert allowed(request, cluster)[1] == "a1 a2"
    assert "x1" in allowed(request, cluster)[0]


def test_a_gang_that_no_rack_can_hold_is_told_the_rule_and_the_counts():
    assert str(plan(pods(3), racks("a1 a2 b1 b2 x1"))) == (
        "The annotation kueue.x-k8s.io/podset-required-topology asks for one example.com/rack, and "
        "none of the 2 can hold the pods. The largest is a. The gang cannot fit its 3 pods of "
        "4 CPUs, 1024 MiB, such as train-0. 2 of 5 nodes in batch can take it, and even when idle "
        "they have room for only 2: 2 are in another example.com/rack; 1 is without the label "
        "example.com/rack."
    )


def test_a_label_that_no_node_has_blocks_a_requirement_and_not_a_preference():
    cluster = racks("x1 x2")

    assert "2 are without the label example.com/rack" in str(plan(pods(2), cluster))
    assert plan(pods(2, PREFERRED), cluster) == plan(pods(2, {}), cluster)


def test_a_node_that_changes_racks_concerns_only_the_gangs_that_ask_for_one():
    before, after = (
        ClusterSnapshot(inventory(), [node(labels={RACK: rack})], Policy()) for rack in "ab"
    )
    plain = Interest(pod().needs, frozenset(), in_gang=True, shows_reasons=True)

    assert not ClusterChange(before, after).concerns([plain])
    assert ClusterChange(before, after).concerns([replace(plain, topology_key=RACK)])


def test_a_late_member_needs_the_rack_of_those_that_run():
    cluster, pod_set = racks(features=by_rack), PodSet("", RACK, required=True)

    assert allowed(plan(pods(1), cluster, "a1", running={pod_set: "b"}), cluster) == ["b1 b2"]
    assert "other members run in d" in str(plan(pods(1), cluster, running={pod_set: "d"}))


def test_local_volumes_in_two_racks_break_the_rule():
    def with_volume(member, name):
        selector = ((Requirement("name", "In", (name,)),),)
        return replace(member, needs=replace(member.needs, volumes=frozenset({selector})))

    together, apart = ([*map(with_volume, pods(2), pair)] for pair in (("b1", "b2"), ("a1", "b2")))

    assert allowed(plan(together, racks()), racks()) == ["b1 b2"]
    assert "volume on b2, which is in another example.com/rack" in str(plan(apart, racks()))


@pytest.mark.parametrize(
    ("annotations", "text"),
    [
        ({**REQUIRED, **PREFERRED}, "Keep one"),
        ({KUEUE_REQUIRED_TOPOLOGY: "rack=a"}, "write the key of a node label"),
        ({KUEUE_PREFERRED_TOPOLOGY: "r" * 100_000}, "write the key of a node label"),
    ],
)
def test_bad_annotations(annotations, text):
    with pytest.raises(InvalidRequestError, match=text):
        plan(pods(2, annotations), racks())


def test_an_annotation_in_the_wrong_place_draws_a_warning():
    on_owner = pod(workload=replace(IN_GANG, inherited=(("Job train", REQUIRED),)))

    assert "the pod is in no gang" in warnings_of(pod(annotations=REQUIRED))[0]
    assert "of the Job train has no effect" in warnings_of(on_owner)[0]
    assert warnings_of(pods(1)[0]) == []


@pytest.mark.parametrize(
    ("constraints", "features", "expected"),
    [
        ("a&b|c", "c", True),
        ("a|b&c", "a", False),
        ("a,b", "a", False),
        ("a&(b|c)", "ac", True),
        ("a&(b|c)", "c", False),
        ("a&[b|c]", "ab", True),
        ("[a*1&b*2]", "", True),
    ],
)
def test_constraints_are_read_as_sbatch_documents(constraints, features, expected):
    assert may_satisfy(constraints, set(features)) is expected


@given(st.text("ab&|,()[]*", max_size=12), st.sets(st.sampled_from("ab")))
def test_a_further_feature_never_rules_a_node_out(constraints, features):
    assert may_satisfy(constraints, features) <= may_satisfy(constraints, {"a", "b"})
