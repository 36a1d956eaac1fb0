"""Filters on the node's labels and name."""

from bridge.model.pod import Needs
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.selector import admits
from bridge.placement.node_info import NodeInfo


def selected(needs: Needs, info: NodeInfo) -> Rejection | None:
    if any(info.node.labels.get(key) != value for key, value in needs.node_selector):
        return rejections.NodeSelectorMismatch()
    return None if admits(needs.affinity, info.node) else rejections.NodeAffinityMismatch()


def reaches_volumes(needs: Needs, info: NodeInfo) -> Rejection | None:
    if all(admits(selector, info.node) for selector in needs.volumes):
        return None
    return rejections.VolumeAffinityMismatch()
