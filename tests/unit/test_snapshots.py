"""A snapshot stays as it was taken, and a change that is said not to matter does not."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from bridge.k8s.store import Store
from bridge.k8s.volume_cache import VolumeCache
from bridge.model.job import Request
from bridge.model.node import Taint
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.storage import VolumeClaim
from bridge.placement.changes import ClusterChange, Interest
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.request import build_request
from tests.unit.deciding import snapshot_of
from tests.unit.samples import NOW, asking, inventory, machine, node, pod

CLAIMING = {"volume_claims": (("c", False),)}
PARTITIONS = frozenset({"batch", "other"})


@given(
    st.lists(st.tuples(st.sampled_from("pqr"), st.sampled_from([None, "a", "b"]), st.booleans()))
)
def test_a_frozen_index_matches_the_store_and_never_changes(changes):
    pods, taken = Store(), []
    by_node = pods.frozen_index(lambda each: [each.node])
    for name, on, take in changes:
        pods.set(f"uid-{name}", pod(name, node=on) if on else None)
        if take:
            ordered = sorted(pods.all, key=lambda each: each.uid)
            expected = {p.node: [q for q in ordered if q.node == p.node] for p in ordered}
            taken.append((by_node(), expected))
    assert all(index == expected for index, expected in taken)


NODES = st.fixed_dictionaries(
    {
        "zone": st.sampled_from("ab"),
        "cordoned": st.sampled_from([False, False, True]),
        "tainted": st.sampled_from([False, False, True]),
        "drained": st.sampled_from([False, False, True]),
        "cpus": st.sampled_from([2, 4]),
        "foreign_cpus": st.sampled_from([0, 1, 3]),
        "partition": st.sampled_from(["batch", "batch", "other"]),
    }
)


def cluster_of(descriptions):
    machines, nodes, foreign = [], [], {}
    for number, each in enumerate(descriptions):
        name, taints = f"n{number}", (Taint("k", "", "NoSchedule"),) * each["tainted"]
        size, partitions = Size(each["cpus"], 8192), [each["partition"]]
        machines.append(
            replace(machine(name, partitions=partitions), size=size, unusable=each["drained"])
        )
        labels = {"zone": each["zone"]}
        nodes.append(node(name, labels=labels, cordoned=each["cordoned"], taints=taints))
        foreign[name] = [
            pod("f", spec={"containers": [asking({"cpu": str(each["foreign_cpus"])})]})
        ]
    known = inventory(*machines, partitions=PARTITIONS)
    return ClusterSnapshot(known, nodes, Policy(), foreign_pods=foreign)


@given(
    st.lists(NODES, min_size=1, max_size=3), NODES, st.integers(1, 3), st.integers(1, 3), st.data()
)
def test_a_change_that_does_not_concern_a_group_leaves_its_request_as_it_was(
    descriptions, other, count, cpus, data
):
    selector = data.draw(st.sampled_from([{}, {"zone": "a"}]))
    spec = {"containers": [asking({"cpu": str(cpus)})], "nodeSelector": selector}
    members = [pod(f"p{n}", job={"partition": "batch"}, spec=spec) for n in range(count)]
    snapshot, before = snapshot_of(members, []), cluster_of(descriptions)

    def outcome(cluster):
        views = (cluster, cluster.after_drains, cluster.after_repairs)
        return [build_request(snapshot, view, members, NOW) for view in views]

    queued = isinstance(outcome(before)[0], Request)
    interest = Interest(
        members[0].needs, frozenset({"batch"} if queued else ()), count > 1, not queued
    )
    for key, value in other.items():
        after = cluster_of([{**descriptions[0], key: value}, *descriptions[1:]])
        if not ClusterChange(before, after).concerns([interest]):
            assert list(map(str, outcome(after))) == list(map(str, outcome(before))), key


def test_a_claim_is_mounted_while_any_of_its_pods_may_run():
    pods, claim = Store(), VolumeClaim(namespace="ns", name="c", uid="c")
    cache, seen = VolumeCache(None, pods), []
    for name, fields in (("a", {}), ("a", {"node": "n1"}), ("b", {"node": "n1"}), ("a", None)):
        pods.set(f"uid-{name}", None if fields is None else pod(name, **CLAIMING, **fields))
        seen.append(cache.snapshot())
    pods.set("uid-b", pod("b", **CLAIMING, node="n1", stopped=True))

    assert [each.is_mounted(claim) for each in seen] == [False, True, True, True]
    assert seen[1].mounted is seen[3].mounted  # more pods on the same claim copy nothing
    assert not cache.snapshot().is_mounted(claim)
