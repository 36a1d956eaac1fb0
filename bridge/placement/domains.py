"""The nodes of a topology domain, and whether they have room for a job now."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from bridge.model.inventory import Machine
from bridge.model.job import Component
from bridge.model.reasons import topology
from bridge.model.reasons.base import Rejection
from bridge.model.resources import Gres, Size
from bridge.model.role import Demand
from bridge.model.topology import NODES, Domain, nodes_in
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.features import may_satisfy

# One component of a job, and the most places that it may have on each node.
Wanted = tuple[Component, Mapping[str, int]]


def domain_of(cluster: ClusterSnapshot, name: str, key: str) -> str:
    """The value of a node's label. It is empty for a node that is in no domain."""
    node = cluster.kube_node(name)
    return node.labels.get(key, "") if node else ""


def nodes_by_domain(cluster: ClusterSnapshot, key: str) -> Mapping[str, list[str]]:
    def work_out() -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in cluster.inventory.machines:
            found[domain_of(cluster, name, key)].append(name)
        return {value: found[value] for value in sorted(found) if value}

    return cluster.cached(("nodes by domain", key), work_out)


def nodes_of_domain(cluster: ClusterSnapshot, domain: Domain) -> list[str]:
    key, value = domain
    if key == NODES:
        return [name for name in nodes_in(value) if name in cluster.inventory.machines]
    return nodes_by_domain(cluster, key).get(value, [])


def commonest_domain(cluster: ClusterSnapshot, names: Iterable[str], key: str) -> str:
    counts = Counter(domain_of(cluster, name, key) for name in names)
    return min(filter(None, counts), key=lambda value: (-counts[value], value), default="")


def outside(cluster: ClusterSnapshot, name: str, key: str, value: str) -> Rejection | None:
    if not (own := domain_of(cluster, name, key)):
        return topology.NoTopologyLabel(key)
    return None if own == value else topology.OtherDomain(key)


def domain_rejection(
    cluster: ClusterSnapshot, demand: Demand, machine: Machine
) -> Rejection | None:
    """Features and GRES are Slurm's to judge, but it cannot look beyond the domain that it gets."""
    if demand.domain and (reason := outside(cluster, machine.name, *demand.domain)):
        return reason
    if demand.constraints and not may_satisfy(demand.constraints, machine.features):
        return topology.LacksFeatures()
    return gres_rejection(demand.gres, machine)


def gres_rejection(gres: Iterable[Gres], machine: Machine) -> Rejection | None:
    for item in gres:
        alike = (g for g in machine.gres if g.name == item.name and item.type in (None, g.type))
        if sum(each.count for each in alike) < item.count:
            return topology.LacksGres(item.name)
    return None


def room_taken(
    wanted: Iterable[Wanted],
    free: Mapping[str, Size],
    machines: Mapping[str, Machine],
    *,
    whole_nodes: bool,
) -> dict[str, Size] | None:
    """What a job would take of the free room, or None if that is too little."""
    taken: dict[str, Size] = {}
    for part, places in sorted(wanted, key=lambda pair: len(pair[1])):
        left = part.members if part.packed else part.nodes
        for name, most in places.items():
            if name in taken or (room := free.get(name)) is None:
                continue
            if whole_nodes and room.cpus < machines[name].size.cpus:
                continue
            size = replace(part.size, memory_mib=0) if whole_nodes else part.size
            if count := min(left, most, size.places(room)):
                taken[name], left = room if whole_nodes else size * count, left - count
            if not left:
                break
        if left:
            return None
    return taken
