"""Which member goes on which node of a running job."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from bridge.model.job import Component, Job
from bridge.model.pod import Pod
from bridge.model.resources import Size
from bridge.model.role import Role
from bridge.placement.distribution import MemberCounts, distributions

# The pods on each node, in the order of their ranks. A node comes twice if two components share it.
NodeAssignment = list[tuple[str, list[Pod]]]
Suits = Callable[[str, Sequence[Pod]], bool]


def _packed(
    role: Role, asked: Component, shares: Mapping[str, Size], job: Job
) -> NodeAssignment | None:
    pods = iter(role.pods)
    # With whole nodes, count as Slurm did: a partition may cap the memory that it shows.
    size = replace(asked.size, memory_mib=0) if job.meta.sharing == "node" else asked.size
    assignment = [(node, [*islice(pods, size.places(share))]) for node, share in shares.items()]
    return assignment if next(pods, None) is None and role.size.fits(asked.size) else None


def _pods_by_node(
    roles: Sequence[Role], distribution: Sequence[MemberCounts]
) -> Iterator[list[Pod]]:
    queues = [iter(role.pods) for role in roles]
    for pods_of_node in filter(any, distribution):
        yield [pod for pods, n in zip(queues, pods_of_node, strict=True) for pod in islice(pods, n)]


def _onto_nodes(
    per_node: Sequence[list[Pod]], asked: Component, shares: Mapping[str, Size], suits: Suits
) -> NodeAssignment | None:
    nodes, assignment = list(shares), []
    for at, pods_of_node in enumerate(per_node):
        if not nodes or not sum((pod.size.granted for pod in pods_of_node), Size()).fits(
            asked.size
        ):
            return None
        while len(nodes) > len(per_node) - at and not suits(
            nodes[0], pods_of_node
        ):  # there are spare ones
            nodes.pop(0)
        assignment.append((nodes.pop(0), pods_of_node))
    return assignment


def _even(
    roles: Sequence[Role], asked: Component, shares: Mapping[str, Size], suits: Suits
) -> NodeAssignment | None:
    tried = (
        _onto_nodes([*_pods_by_node(roles, each)], asked, shares, suits)
        for each in distributions(roles, asked.nodes)
    )
    assignments = [assignment for assignment in tried if assignment]
    if len(assignments) > 1:
        assignments.sort(key=lambda assignment: not all(suits(*pair) for pair in assignment))
    return assignments[0] if assignments else None


def assign(roles: Sequence[Role], job: Job, suits: Suits) -> NodeAssignment | None:
    """None if the job was not made for members like these."""
    components = job.meta.components
    shares = list(job.components.values()) or [job.shares]
    role_sets = [roles] if len(components) == 1 else [[role] for role in roles]
    if not len(role_sets) == len(components) == len(shares):
        return None
    assignment: NodeAssignment = []
    for role_set, asked, share in zip(role_sets, components, shares, strict=True):
        if sum(role.count for role in role_set) != asked.members or (
            asked.packed and len(role_set) > 1
        ):
            return None
        part = (
            _packed(role_set[0], asked, share, job)
            if asked.packed
            else _even(role_set, asked, share, suits)
        )
        if part is None:
            return None
        assignment += [(node, pods) for node, pods in part if pods]
    return assignment
