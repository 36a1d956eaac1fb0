"""The filter on what kubelet has left, beside other schedulers' pods."""

from bridge.model.pod import Needs
from bridge.model.reasons.base import Rejection
from bridge.placement.node_info import NodeInfo


def fits(needs: Needs, info: NodeInfo) -> Rejection | None:
    return info.room.shortage(needs)
