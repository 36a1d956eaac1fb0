"""The filters that decide which nodes a pod may use. The scheduler and `explain` share them.

A filter takes one pod's needs and one node, and gives None or the reason against the node. To add
one, write it in a module here and list it below. The first reason is the one that users see.
"""

from collections.abc import Callable, Iterable

from bridge.model.pod import Needs
from bridge.model.reasons.base import Rejection
from bridge.placement.filters import (
    devices,
    node_affinity,
    node_resources,
    node_state,
    pod_conflicts,
    taint_toleration,
)
from bridge.placement.node_info import NodeInfo

Filter = Callable[[Needs, NodeInfo], Rejection | None]

# Whether the pod may be on the node at all.
CONSTRAINT_FILTERS: tuple[Filter, ...] = (
    node_state.available,
    node_affinity.selected,
    node_affinity.reaches_volumes,
    taint_toleration.tolerated,
    pod_conflicts.no_conflict,
)
# Whether the node has what the pod requests, with none of our other pods there.
RESOURCE_FILTERS: tuple[Filter, ...] = (
    devices.known_cpus,
    node_resources.fits,
    node_state.runs_placeholders,
    devices.agree_with_slurm,
    devices.satisfy_claims,
)
FILTERS = (*CONSTRAINT_FILTERS, *RESOURCE_FILTERS)


def rejection(
    needs: Needs, info: NodeInfo, filters: Iterable[Filter] = FILTERS
) -> Rejection | None:
    for run in filters:
        if reason := run(needs, info):
            return reason
    return None
