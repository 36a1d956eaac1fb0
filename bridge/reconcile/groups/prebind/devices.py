"""Allocates the DRA devices that Slurm granted to the claims of a job's pods."""

from collections.abc import Iterator, Mapping, Sequence

from bridge.formats.names import CLAIM_FINALIZER, DEVICE_CLASS_PREFIX
from bridge.model.devices import Assignment, Device, DeviceClaim
from bridge.model.job import Job, ResourceIds
from bridge.model.pod import Pod
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.events import GresHasNoIndex
from bridge.placement.claims import claims_of
from bridge.placement.devices import granted_devices
from bridge.reconcile.groups.actions import (
    Action,
    AllocateClaims,
    Binding,
    CreateClaim,
    FreeClaim,
    NameClaim,
    Notify,
    ProtectClaim,
)
from bridge.reconcile.groups.snapshot import Snapshot


def free_claims(snapshot: Snapshot, pods: Sequence[Pod]) -> list[Action]:
    """Those that are allocated to pods which are not going to use them."""
    return [
        FreeClaim(claim)
        for pod in pods
        if pod.uses_devices
        for claim in claims_of(pod, snapshot.devices)
        if claim.reserved_for == (pod.uid,)
    ]


def allocate_devices(
    snapshot: Snapshot, job: Job, bindings: Sequence[Binding]
) -> list[Action] | Mapping[str, Rejection]:
    """The next writes, or else the node that cannot serve a claim. No write makes a thing twice."""
    if not (bindings := [each for each in bindings if each.pod.uses_devices]):
        return []
    allocator = _DeviceAllocator(snapshot, job)
    if preparations := [action for each in bindings for action in allocator.prepare(each)]:
        return preparations
    assignments = []
    for binding in bindings:
        for claim in (c for c in claims_of(binding.pod, snapshot.devices) if c.devices is None):
            if isinstance(assignment := allocator.assign(binding, claim), Rejection):
                return {binding.node.slurm_name: assignment}
            assignments.append((assignment, binding.pod))
    if assignments:
        return [*allocator.notices, AllocateClaims(tuple(assignments))]
    return [
        NameClaim(b.pod)
        for b in bindings
        if b.pod.device_uses and not b.pod.has_extended_claim_status
    ]


class _DeviceAllocator:
    """Shares out the devices that Slurm granted to one job."""

    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._snapshot, self._devices, self._job = snapshot, snapshot.devices, job
        self._assigned: set[Device] = set()
        self.notices: list[Action] = []

    def prepare(self, binding: Binding) -> Iterator[Action]:
        """Each claim must exist, have its finalizer, and hold no device from an earlier job."""
        pod = binding.pod
        claims = claims_of(pod, self._devices)
        if pod.device_uses and pod.extended_claim not in {each.name for each in claims}:
            yield CreateClaim(pod)
        for claim in claims:
            allowed = {
                d for each in claim.requests for d in self._usable(binding, each.device_class)
            }
            if CLAIM_FINALIZER not in claim.finalizers:
                yield ProtectClaim(claim)
            elif not allowed.issuperset(claim.devices or ()):
                yield FreeClaim(claim)

    def assign(self, binding: Binding, claim: DeviceClaim) -> Assignment | Rejection:
        pairs, classes = [], {}
        for request in claim.requests:
            name = request.device_class
            if self._by_index(binding, name) is None and (
                why := self._without_index(binding, name)
            ):
                return why
            usable = self._usable(binding, name)
            free = [d for d in usable if d not in self._assigned and not self._devices.holders(d)]
            if (found := self._devices.device_class(name)) is None or len(free) < request.count:
                return rejections.TooFewFreeDevices(name)
            classes[name] = found
            pairs += [(request, device) for device in free[: request.count]]
            self._assigned.update(free[: request.count])
        return Assignment(claim, binding.node.name, tuple(pairs), classes)

    def _by_index(self, binding: Binding, device_class: str) -> list[Device] | None:
        """None if Slurm only counts the devices of this class."""
        node = binding.node
        return granted_devices(
            DEVICE_CLASS_PREFIX + device_class,
            self._devices.on(node.name).get(device_class, []),
            self._job.resource_ids.get(node.slurm_name, ResourceIds()),
            self._snapshot.cluster.inventory.machines[node.slurm_name],
            node,
            self._snapshot.policy.gres,
        )

    def _usable(self, binding: Binding, device_class: str) -> list[Device]:
        every = self._devices.on(binding.node.name).get(device_class, [])
        granted = self._by_index(binding, device_class)
        return [device for device in (every if granted is None else granted) if device.usable]

    def _without_index(self, binding: Binding, device_class: str) -> Rejection | None:
        """Any free device will do, unless a native job could be using it."""
        name, rejection = binding.node.slurm_name, rejections.NoDeviceIndex(device_class)
        hybrid = not self._snapshot.cluster.inventory.machines[name].external
        if hybrid and self._job.meta.sharing == "any":
            return rejection
        self.notices.append(Notify(binding.pod, GresHasNoIndex(name, rejection)))
        return None
