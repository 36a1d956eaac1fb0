"""Whatever Slurm grants for a layout must hold every member within its share."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from bridge.model.inventory import Capabilities, Machine
from bridge.model.job import Job, JobMeta, Phase
from bridge.model.pod import Waiting
from bridge.model.reasons.base import WaitReason
from bridge.model.resources import Gres, Size
from bridge.placement.assignment import assign
from bridge.placement.distribution import distributions
from bridge.reconcile.groups.request import build_request
from bridge.workloads.roles import roles_of
from tests.unit.deciding import snapshot_of
from tests.unit.samples import NOW, asking, inventory, node, pod

SIZES = st.builds(Size, st.integers(1, 6), st.integers(1, 4000), st.integers(0, 2))
ROOMS = st.builds(Size, st.integers(4, 16), st.integers(4000, 16000), st.sampled_from([0, 4, 8]))
ROLES = st.lists(st.tuples(SIZES, st.integers(1, 5)), min_size=1, max_size=3)


def members_of(sizes, **fields):
    def member(name, size):
        limits = {"cpu": size.cpus, "memory": f"{size.memory_mib}Mi", "nvidia.com/gpu": size.gpus}
        amounts = {key: str(value) for key, value in limits.items()}
        return pod(name, spec={"containers": [asking(amounts)]}, **fields)

    return [
        member(f"p{at}-{n}", size) for at, (size, count) in enumerate(sizes) for n in range(count)
    ]


def ask(members, rooms, *, threads=1, max_pods=110, heterogeneous=True, reserved=0):
    def gres(room):
        return (Gres("gpu", count=room.gpus),)

    machines = [
        Machine(f"n{at}", frozenset({"batch"}), r, True, threads=threads, gres=gres(r))
        for at, r in enumerate(rooms)
    ]
    nodes = [
        node(
            each.name,
            allocatable={
                "cpu": each.size.cpus * 1000 - reserved,
                "memory": each.size.memory_mib * 2**20,
                "nvidia.com/gpu": each.size.gpus,
                "pods": max_pods,
            },
        )
        for each in machines
    ]
    snapshot = snapshot_of(
        members,
        [],
        known=inventory(*machines, capabilities=Capabilities(heterogeneous=heterogeneous)),
        nodes=nodes,
    )
    request = build_request(snapshot, snapshot.cluster, members, NOW)
    return Waiting.of(request) if isinstance(request, WaitReason) else request


def grant(request, rooms, order):
    """Any allocation that meets the request, with a node to one component; or None."""
    free, parts = {f"n{at}": rooms[at] for at in order}, {}
    for number, part in enumerate(request.components):
        left, parts[number] = part.members if part.packed else part.min_nodes, {}
        for name, room in list(free.items()):
            count = min(part.size.places(room), left if part.packed else min(left, 1))
            if count and name not in part.excluded:
                parts[number][name], left = part.size * count, left - count
                del free[name]
        if left:
            return None
    return Job(
        id=1,
        meta=JobMeta("gang", "n", (), request.spec),
        phase=Phase.RUNNING,
        state="RUNNING",
        shares={name: share for part in parts.values() for name, share in part.items()},
        components=parts if len(parts) > 1 else {},
    )


@given(ROLES, st.lists(ROOMS, min_size=2, max_size=7), st.integers(1, 6), st.booleans(), st.data())
def test_every_grant_places_every_member(sizes, rooms, max_pods, heterogeneous, data):
    members = members_of(sizes)
    request = ask(members, rooms, max_pods=max_pods, heterogeneous=heterogeneous)
    assume(not isinstance(request, Waiting))
    job = grant(request, rooms, data.draw(st.permutations(range(len(rooms)))))
    assert job or request.others, "an ordinary job must be able to start on idle nodes"
    assume(job)

    assignment = assign(roles_of(members), job, lambda *_: True)

    assert sorted(each.name for _, pods in assignment for each in pods) == sorted(
        p.name for p in members
    )
    for name, pods in assignment:
        assert sum((each.size for each in pods), Size()).fits(job.shares[name])
        assert len(pods) <= max_pods


@given(SIZES, st.integers(1, 12), st.lists(ROOMS, min_size=1, max_size=4))
def test_a_gang_is_refused_only_if_it_cannot_fit(size, count, rooms):
    size = replace(size, memory_mib=size.cpus * 600)  # packing charges memory by the CPU
    fits = sum(size.places(room) for room in rooms) >= count
    assert isinstance(ask(members_of([(size, count)]), rooms), Waiting) != fits


@given(ROLES, st.integers(1, 6))
def test_distribution_gives_out_each_member_once(sizes, nodes):
    roles = roles_of(members_of(sizes))
    for per_node in distributions(roles, nodes):
        assert len(per_node) == nodes
        assert [sum(each) for each in zip(*per_node, strict=True)] == [role.count for role in roles]


def test_a_gang_fits_nodes_of_several_sizes_where_kubelet_keeps_some_cpu_back():
    rooms = [Size(64, 64000), *[Size(16, 64000)] * 4]
    members = members_of([(Size(4, 100), 16)])
    job = grant(ask(members, rooms, reserved=100), rooms, range(5))
    assert [len(pods) for _, pods in assign(roles_of(members), job, lambda *_: True)] == [12, 3, 1]


def test_members_are_distributed_by_their_cpus_where_only_those_are_short():
    members, rooms = members_of([(Size(6, 100), 1), (Size(2, 100), 5)]), [Size(8, 9000)] * 2
    job = grant(ask(members, rooms), rooms, range(2))
    assert [len(pods) for _, pods in assign(roles_of(members), job, lambda *_: True)] == [2, 4]


def test_a_members_cpus_are_whole_cores_before_its_memory_is_divided():
    request = ask(members_of([(Size(3, 1001), 2)]), [Size(16, 16000)], threads=2)
    assert (request.packed, request.cpus, request.memory_mib) == (True, 4, 1004)


def test_a_head_keeps_off_the_only_nodes_that_its_workers_can_use():
    members = members_of([(Size(1, 100), 1), (Size(8, 100, 8), 2)])
    head, workers = ask(members, [Size(8, 9000, 8), Size(8, 9000, 8), Size(4, 9000)]).components
    assert (head.excluded, workers.excluded) == (("n0", "n1"), ("n2",))


@pytest.mark.parametrize(
    ("sizes", "fields", "words"),
    [
        ([(Size(1, 1), 3)], {"annotations": {"slurm-bridge/spread": "yes"}}, "a node to itself"),
        ([(Size(3, 1), 3)], {"job": {"max-nodes": "1"}}, "max-nodes (1) of them have room for 2"),
        ([(Size(1, 1), 3)], {"job": {"min-nodes": "3"}}, "min-nodes is 3"),
        ([(Size(8, 1), 2), (Size(1, 1), 1)], {}, "Each size fits the nodes, but not all of them"),
    ],
)
def test_why_a_gang_cannot_fit(sizes, fields, words):
    assert words in ask(members_of(sizes, **fields), [Size(8, 9000)] * 2).message


def test_members_that_differ_only_in_name_are_one_role():
    roles = roles_of(members_of([(Size(1, 1), 2), (Size(2, 1), 3), (Size(1, 1), 1)]))
    assert Counter({role.size.cpus: role.count for role in roles}) == {1: 3, 2: 3}
