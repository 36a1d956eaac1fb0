"""Filters on GPUs and other devices."""

from collections.abc import Sequence

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.devices import Device
from bridge.model.pod import Needs
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.placement.devices import disagreement
from bridge.placement.node_info import NodeInfo


def individual_cpus(needs: Needs, info: NodeInfo) -> Rejection | None:
    """A class that the node has and that counts no device is one of CPUs in groups."""
    if any(
        info.node.allocatable.get(resource) == 0 and resource.startswith(DEVICE_CLASS_PREFIX)
        for resource, _ in needs.requests
    ):
        return rejections.GroupedCpus()
    return None


def _all_grantable(devices: Sequence[Device], info: NodeInfo) -> Rejection | None:
    """Slurm may choose any device of a class, so each must be usable."""
    claims = (claim for device in devices for claim in info.devices.holders(device))
    users = {uid for claim in claims for uid in claim.reserved_for}
    if any(pod.uid in users for pod in info.foreign_pods):
        return rejections.DevicesHeldByForeignPod()
    return None if all(device.usable for device in devices) else rejections.UnusableDevice()


def agree_with_slurm(needs: Needs, info: NodeInfo) -> Rejection | None:
    if info.machine is None:
        return None
    for resource, amount in needs.requests:
        if reason := disagreement(resource, amount, info.machine, info.node, info.policy.gres):
            return reason
        if resource.startswith(DEVICE_CLASS_PREFIX):
            devices = info.devices.on(info.node.name)[resource.removeprefix(DEVICE_CLASS_PREFIX)]
            if reason := _all_grantable(devices, info):
                return reason
    return None
