"""Completes the requests of the claim that the bridge makes for a pod's extended resources."""

from collections.abc import Iterator
from dataclasses import replace

from bridge.model.devices import DeviceClaim, Devices, DeviceUse
from bridge.model.gres import GresTable
from bridge.model.pod import Pod
from bridge.placement.device_choices import DeviceChoices
from bridge.placement.devices import gres_of, is_of_cpus


def _by_extended_resource_name(
    pod: Pod, claim: DeviceClaim | None, devices: Devices, table: GresTable, choices: DeviceChoices
) -> Iterator[DeviceUse]:
    """Once the claim exists it decides, since its requests cannot change."""

    def class_of(use: DeviceUse) -> str | None:
        if claim:
            return next(
                (r.device_class for r in claim.requests if r.name == use.request.name), None
            )
        name = devices.by_resource.get(use.resource)
        if not (name and gres_of(name, devices, table)):
            return None
        if pod.node:
            return name if pod.has_extended_claim_status else None
        return name if choices.is_by_dra(pod.needs, use.resource, name) else None

    for use in pod.extended_resources:
        if name := class_of(use):
            yield replace(use, request=replace(use.request, device_class=name))


def _for_cpu_groups(use: DeviceUse, claim: DeviceClaim | None, most: int) -> Iterator[DeviceUse]:
    """Each group of CPUs needs its own request, and Slurm may pick cores in all of them."""
    stem = f"{use.request.name}-group-"
    names = [f"{stem}{number}" for number in range(1, min(use.request.count, most))]
    if claim:
        names = [each.name for each in claim.requests if each.name.startswith(stem)]
    return (replace(use, request=replace(use.request, name=name, count=0)) for name in names)


def with_extended_resources(
    pod: Pod, devices: Devices, table: GresTable, choices: DeviceChoices
) -> Pod:
    claim = devices.claim(pod.namespace, pod.extended_claim)
    claim = claim if claim and claim.owner == pod.uid else None
    uses = [*pod.device_uses, *_by_extended_resource_name(pod, claim, devices, table, choices)]
    for use in [each for each in uses if is_of_cpus(each.request, devices, table)]:
        uses += _for_cpu_groups(use, claim, devices.cpu_groups)
    return replace(pod, device_uses=tuple(uses)) if len(uses) > len(pod.device_uses) else pod
