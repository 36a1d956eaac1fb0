"""Shares out the members of a group evenly over a given number of nodes."""

import heapq
from collections.abc import Iterator, Sequence

from bridge.model.resources import Size
from bridge.model.role import Role

MemberCounts = tuple[int, ...]  # how many members of each role one node gets


def load(counts: MemberCounts, sizes: Sequence[Size]) -> Size:
    return sum((size * count for size, count in zip(sizes, counts, strict=True)), Size())


def distributions(roles: Sequence[Role], nodes: int) -> Iterator[list[MemberCounts]]:
    """The most even way first. The result depends on nothing that a user can edit."""
    if len(roles) == 1:
        each, extra = divmod(roles[0].count, nodes)
        yield [(each + (node < extra),) for node in range(nodes)]
        return
    earlier = []
    for cpu_weight in (0.5, 1, 0):  # against memory; the nodes may be short of only one
        if (per_node := _distribute(roles, nodes, cpu_weight)) not in earlier:
            earlier.append(per_node)
            yield per_node


def _distribute(roles: Sequence[Role], nodes: int, cpu_weight: float) -> list[MemberCounts]:
    """The first role's nodes come first."""
    total = load(tuple(role.count for role in roles), [role.size for role in roles])

    def weight(size: Size, *, by_gpus: bool = True) -> tuple[int, float]:
        cpus, memory = size.cpus / total.cpus, size.memory_mib / (total.memory_mib or 1)
        return size.gpus if by_gpus else 0, cpus * cpu_weight + memory * (1 - cpu_weight)

    per_node = [[0] * len(roles) for _ in range(nodes)]
    loads = [Size()] * nodes
    # The largest go first, each to the node that has least so far.
    for at, role in sorted(enumerate(roles), key=lambda pair: weight(pair[1].size), reverse=True):
        by_gpus = role.size.gpus > 0
        lightest = sorted((weight(loads[node], by_gpus=by_gpus), node) for node in range(nodes))
        for _ in range(role.count):
            node = lightest[0][1]
            per_node[node][at] += 1
            loads[node] += role.size
            heapq.heapreplace(lightest, (weight(loads[node], by_gpus=by_gpus), node))
    return sorted(map(tuple, per_node), reverse=True)
