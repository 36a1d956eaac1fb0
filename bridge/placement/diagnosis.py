"""Says why a group has no layout."""

from collections.abc import Sequence

from bridge.model.role import Demand, NodeRange
from bridge.model.text import counted
from bridge.placement.layout import Planner


def _pods(demand: Demand) -> str:
    size = demand.size
    parts = [counted(size.cpus, "CPU"), f"{size.memory_mib} MiB"]
    parts += [counted(size.gpus, "GPU")] if size.gpus else []
    return f"{counted(demand.role.count, 'pod')} of {', '.join(parts)}"


def _one_role(planner: Planner, demand: Demand, spread: NodeRange) -> str | None:
    candidates, count = planner.candidates(demand), demand.role.count
    places = sorted((planner.places(demand, each) for each in candidates.machines), reverse=True)
    if not places:
        remark = ""
    elif len(places) < (spread.least or 0):
        remark = f", and min-nodes is {spread.least}"
    elif spread.one_a_node and len(places) < count:
        remark = ", and each pod is to have a node to itself"
    elif demand.role.needs.one_per_node and len(places) < count:
        remark = ", and the pods' anti-affinity allows one on each"
    elif sum(places) < count:
        remark = f", and even when idle they have room for only {sum(places)}"
    elif sum(places[: spread.most]) < count:
        remark = (
            f", and max-nodes ({spread.most}) of them have room for {sum(places[: spread.most])}"
        )
    else:
        return None
    return candidates.summary(demand.partition, remark)


def diagnose(planner: Planner, demands: Sequence[Demand], spread: NodeRange) -> str:
    is_gang = sum(demand.role.count for demand in demands) > 1
    for demand in demands:
        if text := _one_role(planner, demand, spread):
            if not is_gang:
                return text
            sample = demand.role.pods[0].name
            return f"The gang cannot fit its {_pods(demand)}, such as {sample}. {text}"
    text = f"The gang cannot fit: it has {' and '.join(map(_pods, demands[:4]))}"
    if len(demands) == 1:
        return f"{text}, and the nodes of {demands[0].partition} cannot share them out evenly."
    text = f"{text}. Each size fits the nodes, but not all of them at once."
    if spread.least or spread.most:
        return f"{text} With min-nodes or max-nodes, all must suit the same nodes."
    if not planner.heterogeneous:
        return f"{text} Without heterogeneous jobs, all must suit the same nodes."
    return text
