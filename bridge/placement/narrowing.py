"""Slurm meets a request that names no type with any, such as a MIG slice for a whole GPU."""

from dataclasses import replace

from bridge.model.gres import GresTable, merged
from bridge.model.role import Demand
from bridge.placement.devices import serving
from bridge.placement.filters import MIXED
from bridge.placement.floor import Floor


def _narrowed(demand: Demand, resource: str, floor: Floor, table: GresTable) -> Demand:
    loose = table.find(resource)
    if (
        loose is None
        or loose.type
        or not any(g == replace(loose, count=g.count) for g in demand.gres)
    ):
        return demand
    types, mixed = set[str | None](), set[str]()
    machines = floor.candidates(demand.role.needs, demand.size, demand.partition).machines
    for machine in machines:
        if node := floor.twin(machine.name):
            right = serving(resource, machine, node, table)
            types.update(item.type for item in right)
            if len(right) < sum(item.name == loose.name for item in machine.gres):
                mixed.add(node.name)
    if not mixed:
        return demand
    if len(types) > 1 and len(mixed) < len(machines):
        barred = demand.role.needs.barred | {(name, MIXED) for name in mixed}
        role = replace(demand.role, needs=replace(demand.role.needs, barred=barred))
        return replace(demand, role=role)
    kind = min(filter(None, types), default=None)
    typed = (replace(g, type=g.type or kind) if g.name == loose.name else g for g in demand.gres)
    return replace(demand, gres=merged(typed))


def narrowed(demand: Demand, floor: Floor, table: GresTable) -> Demand:
    """Name the type where a node has others too. If no one type will do, keep off such nodes."""

    def work_out() -> Demand:
        result = demand
        for resource, _ in demand.role.needs.requests:
            result = _narrowed(result, resource, floor, table)
        return result

    if not demand.gres:
        return demand
    found = floor.remembered(demand, work_out)
    return replace(found, role=replace(found.role, pods=demand.role.pods))
