"""The filter on pod affinity, anti-affinity, topology spread and host ports.

The nodes that these rule out are worked out once for each pod, and come in `Needs.conflicts`.
"""

from bridge.model.pod import Needs
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.gangs import HasMemberOfGang
from bridge.placement.node_info import NodeInfo

_REASONS = (
    rejections.SpreadLabelMissing(),
    rejections.SpreadExceeded(),
    rejections.PodAffinityUnmet(),
    rejections.AntiAffinity(),
    rejections.HostPortConflict(),
    rejections.MixedGpuTypes(),
    HasMemberOfGang(),
)


def no_conflict(needs: Needs, info: NodeInfo) -> Rejection | None:
    if not needs.conflicts:
        return None
    return next((each for each in _REASONS if (info.node.name, each) in needs.conflicts), None)
