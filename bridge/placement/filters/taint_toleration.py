"""The filter on the node's taints."""

from bridge.model.pod import Needs
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.placement.node_info import NodeInfo


def tolerated(needs: Needs, info: NodeInfo) -> Rejection | None:
    """Our own taint does not count, since we add its toleration where one is needed."""
    for taint in info.node.taints:
        hard = taint.effect != "PreferNoSchedule"
        if hard and not info.policy.reserves(taint) and not needs.tolerates(taint):
            return rejections.Tainted(taint)
    return None
