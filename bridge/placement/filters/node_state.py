"""Filters on the node alone."""

from bridge.model.pod import Needs
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.placement.node_info import NodeInfo


def available(_needs: Needs, info: NodeInfo) -> Rejection | None:
    node = info.node
    if node.dispute:
        return node.dispute
    if node.tainted_by not in (None, info.policy.instance):
        return rejections.OtherInstance()
    if node.cordoned:
        return rejections.Cordoned()
    if not node.ready:
        return rejections.NotReady()
    return rejections.UnderPressure(node.pressure) if node.pressure else None


def runs_placeholders(_needs: Needs, info: NodeInfo) -> Rejection | None:
    if info.machine and info.machine.external and not info.inventory.capabilities.external_jobs:
        return rejections.NoSlurmd()
    return None
