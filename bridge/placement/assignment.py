"""Which member goes on which node of a running job."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from bridge.model.job import Component, Job
from bridge.model.pod import Pod
from bridge.model.resources import Size
from bridge.model.role import Role
from bridge.placement.distribution import MemberCounts, deals

# The pods on each node, in the order of their ranks. A node comes twice if two components share it.
NodeAssignment = list[tuple[str, list[Pod]]]
Suits = Callable[[str, Sequence[Pod]], bool]


def _packed(
    role: Role, asked: Component, shares: Mapping[str, Size], job: Job
) -> NodeAssignment | None:
    pods = iter(role.pods)
    # With whole nodes, count as Slurm did: a partition may cap the memory that it shows.
    size = replace(asked.size, memory_mib=0) if job.meta.sharing == "node" else asked.size
    seating = [(node, [*islice(pods, size.places(share))]) for node, share in shares.items()]
    return seating if next(pods, None) is None and role.size.fits(asked.size) else None


def _hands(roles: Sequence[Role], dealt: Sequence[MemberCounts]) -> Iterator[list[Pod]]:
    queues = [iter(role.pods) for role in roles]
    for hand in filter(any, dealt):
        yield [pod for pods, n in zip(queues, hand, strict=True) for pod in islice(pods, n)]


def _dealt(
    hands: Sequence[list[Pod]], asked: Component, shares: Mapping[str, Size], suits: Suits
) -> NodeAssignment | None:
    nodes, seating = list(shares), []
    for at, hand in enumerate(hands):
        if not nodes or not sum((pod.size.granted for pod in hand), Size()).fits(asked.size):
            return None
        while len(nodes) > len(hands) - at and not suits(nodes[0], hand):  # there are spare ones
            nodes.pop(0)
        seating.append((nodes.pop(0), hand))
    return seating


def _even(
    roles: Sequence[Role], asked: Component, shares: Mapping[str, Size], suits: Suits
) -> NodeAssignment | None:
    tried = (
        _dealt([*_hands(roles, each)], asked, shares, suits) for each in deals(roles, asked.nodes)
    )
    seatings = [seating for seating in tried if seating]
    if len(seatings) > 1:
        seatings.sort(key=lambda seating: not all(suits(*pair) for pair in seating))
    return seatings[0] if seatings else None


def assign(roles: Sequence[Role], job: Job, suits: Suits) -> NodeAssignment | None:
    """None if the job was not made for members like these."""
    components = job.meta.components
    shares = list(job.components.values()) or [job.shares]
    casts = [roles] if len(components) == 1 else [[role] for role in roles]
    if not len(casts) == len(components) == len(shares):
        return None
    seating: NodeAssignment = []
    for cast, asked, share in zip(casts, components, shares, strict=True):
        if sum(role.count for role in cast) != asked.members or (asked.packed and len(cast) > 1):
            return None
        part = (
            _packed(cast[0], asked, share, job)
            if asked.packed
            else _even(cast, asked, share, suits)
        )
        if part is None:
            return None
        seating += [(node, pods) for node, pods in part if pods]
    return seating
