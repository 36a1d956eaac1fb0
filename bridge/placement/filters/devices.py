"""Filters on GPUs and other devices."""

from collections.abc import Sequence

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.devices import MAX_CLAIM_DEVICES, Device, DeviceRequest
from bridge.model.pod import Needs
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.placement.device_search import pick_devices
from bridge.placement.devices import disagreement
from bridge.placement.node_info import NodeInfo


def known_cpus(needs: Needs, info: NodeInfo) -> Rejection | None:
    """A class that the node has and that counts no device has groups of unnamed CPUs."""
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


def _request_rejection(
    request: DeviceRequest, devices: Sequence[Device], *, extended: bool
) -> Rejection | None:
    if devices and devices[0].cpu is not None:
        return None if extended else rejections.GroupedCpusInClaim()
    if request.count > MAX_CLAIM_DEVICES:
        return rejections.TooManySingleCpus(MAX_CLAIM_DEVICES)
    errors = request.selection.errors if request.selection else {}
    error = next(filter(None, (errors.get(each.properties) for each in devices)), None)
    return rejections.SelectorFailed(request.name, error) if error else None


def satisfy_claims(needs: Needs, info: NodeInfo) -> Rejection | None:
    """As in kube-scheduler, an error in a selector is not taken for a mismatch."""
    if not needs.device_claims:
        return None

    def offer(request: DeviceRequest) -> Sequence[Device]:
        return info.devices.of_class(info.node.name, request.device_class)

    for claim in needs.device_claims:
        for request in claim.requests:
            if reason := _request_rejection(request, offer(request), extended=claim.extended):
                return reason
    if isinstance(picked := pick_devices(needs.device_claims, offer), Rejection):
        return picked
    by_selection = (rejections.SlurmMayPickOtherDevices(), rejections.TooFewMatchingDevices())
    return next((each for each in by_selection if (info.node.name, each) in needs.conflicts), None)
