"""Works out why a group has no layout."""

from collections.abc import Sequence

from bridge.model.reasons import unschedulable
from bridge.model.reasons.base import Reason
from bridge.model.reasons.unschedulable import SameNodes, TooFewNodes, Unschedulable
from bridge.model.role import Demand, NodeRange
from bridge.placement.layout import LayoutPlanner


def _remark(demand: Demand, spread: NodeRange, places: Sequence[int]) -> Reason | None:
    """What the feasible nodes lack. `places` are the pods that each could take, most first."""
    count = demand.role.count
    if spread.least and len(places) < spread.least:
        return unschedulable.BelowMinNodes(spread.least)
    if spread.one_a_node and len(places) < count:
        return unschedulable.OnePerNode()
    if demand.role.needs.one_per_node and len(places) < count:
        return unschedulable.OnePerNodeByAntiAffinity()
    if sum(places) < count:
        return unschedulable.TooLittleRoom(sum(places))
    if spread.most and sum(places[: spread.most]) < count:
        return unschedulable.TooLittleRoomInMaxNodes(spread.most, sum(places[: spread.most]))
    return None


def _one_role(planner: LayoutPlanner, demand: Demand, spread: NodeRange) -> TooFewNodes | None:
    candidates = planner.candidates(demand)
    places = sorted((planner.places(demand, each) for each in candidates.machines), reverse=True)
    remark = _remark(demand, spread, places) if places else None
    if places and not remark:
        return None
    return TooFewNodes(demand.partition, len(places), candidates.rejected, remark)


def diagnose(planner: LayoutPlanner, demands: Sequence[Demand], spread: NodeRange) -> Unschedulable:
    is_gang = sum(demand.role.count for demand in demands) > 1
    for demand in demands:
        if nodes := _one_role(planner, demand, spread):
            return unschedulable.RoleDoesNotFit(demand, nodes) if is_gang else nodes
    if len(demands) == 1:
        return unschedulable.NoEvenDistribution(demands[0])
    same_nodes = None if planner.heterogeneous else SameNodes.NO_HETEROGENEOUS_JOBS
    if spread.least or spread.most:
        same_nodes = SameNodes.NODE_RANGE
    return unschedulable.RolesDoNotFitTogether(tuple(demands), same_nodes)
