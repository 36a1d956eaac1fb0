"""Names the type of a GRES where Slurm could choose a wrong one, such as a MIG slice for a GPU."""

from collections.abc import Mapping
from dataclasses import replace

from bridge.model.gres import GresTable, merged
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.rejections import MixedGpuTypes
from bridge.model.resources import Gres
from bridge.model.role import Demand
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.device_selection import select_devices
from bridge.placement.devices import gres_for


def _excluding(demand: Demand, nodes: Mapping[str, Rejection]) -> Demand:
    conflicts = demand.role.needs.conflicts | {*nodes.items()}
    return replace(
        demand, role=replace(demand.role, needs=replace(demand.role.needs, conflicts=conflicts))
    )


def _with_type(demand: Demand, resource: str, cluster: ClusterSnapshot, table: GresTable) -> Demand:
    untyped = table.find(resource)
    if (
        untyped is None
        or untyped.type
        or not any(g == replace(untyped, count=g.count) for g in demand.gres)
    ):
        return demand
    offers: dict[str, list[Gres]] = {}
    mixed = set()
    for machine in cluster.candidates(demand.role.needs, demand.size, demand.partition).machines:
        if node := cluster.kube_node(machine.name):
            offers[node.name] = gres_for(resource, machine, node, table)
            if len(offers[node.name]) < sum(item.name == untyped.name for item in machine.gres):
                mixed.add(node.name)
    if not mixed:
        return demand
    types = merged(item for offer in offers.values() for item in offer)
    if len(types) > 1 and len(mixed) < len(offers):
        return _excluding(demand, dict.fromkeys(mixed, MixedGpuTypes()))
    kind = max(types, key=lambda item: (item.count, item.type or "")).type
    lacking = [name for name, offer in offers.items() if all(item.type != kind for item in offer)]
    demand = _excluding(demand, dict.fromkeys(lacking, MixedGpuTypes()))
    typed = (replace(g, type=g.type or kind) if g.name == untyped.name else g for g in demand.gres)
    return replace(demand, gres=merged(typed))


def with_gres_types(
    demand: Demand, cluster: ClusterSnapshot, table: GresTable, members_alone: int = 0
) -> Demand:
    """Name the type where a node has others too. If no one type will do, exclude such nodes.

    `members_alone` is as for `select_devices`.
    """

    def work_out() -> Demand:
        result = demand
        if demand.role.needs.device_claims:
            gres, excluded = select_devices(demand, cluster, members_alone)
            result = _excluding(replace(demand, gres=gres), excluded)
        for resource, _ in demand.role.needs.requests:
            result = _with_type(result, resource, cluster, table)
        return result

    if not (demand.gres or demand.role.needs.device_claims):
        return demand
    found = cluster.cached((demand, members_alone), work_out)
    return replace(found, role=replace(found.role, pods=demand.role.pods))
