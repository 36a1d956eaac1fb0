"""Allocates the DRA devices that Slurm granted to the claims of a job's pods."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bridge.formats.names import CLAIM_FINALIZER, DEVICE_CLASS_PREFIX
from bridge.model.devices import Assignment, ClaimSpec, Device, DeviceClaim
from bridge.model.job import Job, ResourceIds
from bridge.model.pod import Pod
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.events import GresHasNoIndex
from bridge.placement.claims import claims_of, extended_spec
from bridge.placement.device_search import Picked, pick_devices
from bridge.placement.devices import granted_devices, gres_types
from bridge.placement.numa import pick_aligned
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
    on_node = defaultdict(list)
    for binding in bindings:
        if unsupported := binding.pod.unsupported:  # its claim was replaced while the job waited
            return {binding.node.slurm_name: rejections.ClaimUnsupported(" or ".join(unsupported))}
        on_node[binding.node.slurm_name].append(binding)
    allocator = _DeviceAllocator(snapshot, job)
    if preparations := [action for each in bindings for action in allocator.prepare(each)]:
        return preparations
    assignments = []
    for name, together in on_node.items():
        if isinstance(found := allocator.assign(together), Rejection):
            return {name: found}
        assignments += found
    if assignments:
        return [*allocator.notices, AllocateClaims(tuple(assignments))]
    return [
        NameClaim(b.pod)
        for b in bindings
        if b.pod.device_uses and not b.pod.has_extended_claim_status
    ]


def _spec_of(claim: DeviceClaim, pod: Pod) -> ClaimSpec:
    known = {each.name: each for each in (extended_spec(pod), *pod.needs.device_claims)}
    return known.get(claim.name) or ClaimSpec(claim.name, claim.requests)


def _pick(
    pods: Sequence[Sequence[ClaimSpec]], free: Mapping[str, Sequence[Device]]
) -> list[Picked] | None:
    """Pod by pod, which aligns each. All at once if one takes what only a later one can use."""
    picked, taken = list[Picked](), set[Device]()
    for specs in pods:
        found = pick_aligned(specs, lambda r: [d for d in free[r.device_class] if d not in taken])
        if isinstance(found, Rejection):
            found = pick_devices([s for each in pods for s in each], lambda r: free[r.device_class])
            return None if isinstance(found, Rejection) else found
        picked += found
        taken.update(device for pairs in found for _, device in pairs)
    return picked


class _DeviceAllocator:
    """Shares out the devices that Slurm granted to one job."""

    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._snapshot, self._devices, self._job = snapshot, snapshot.devices, job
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

    def assign(self, bindings: Sequence[Binding]) -> list[tuple[Assignment, Pod]] | Rejection:
        """For the pods of one node."""
        devices, classes, free = self._devices, {}, {}
        claims = [(c, b) for b in bindings for c in claims_of(b.pod, devices) if c.devices is None]
        specs: dict[str, list[ClaimSpec]] = defaultdict(list)  # by pod
        for claim, binding in claims:
            specs[binding.pod.uid].append(_spec_of(claim, binding.pod))
        for binding in bindings:
            requests = (each for spec in specs[binding.pod.uid] for each in spec.requests)
            for name in dict.fromkeys(each.device_class for each in requests):
                if self._by_index(binding, name) is None and (
                    why := self._without_index(binding, name)
                ):
                    return why
                if (found := devices.device_class(name)) is None:
                    return rejections.TooFewFreeDevices(name)
                classes[name] = found
                free[name] = [d for d in self._usable(binding, name) if not devices.holders(d)]
        if (picked := _pick([*specs.values()], free)) is None:
            return rejections.TooFewFreeDevices(" or ".join(classes))
        return [
            (Assignment(claim, binding.node.name, tuple(pairs), classes), binding.pod)
            for (claim, binding), pairs in zip(claims, picked, strict=True)
        ]

    def _resource(self, device_class: str) -> str:
        return DEVICE_CLASS_PREFIX + self._devices.counted_as(device_class)

    def _by_index(self, binding: Binding, device_class: str) -> list[Device] | None:
        """None if Slurm only counts the devices of this class."""
        node = binding.node
        return granted_devices(
            self._resource(device_class),
            self._devices.of_class(node.name, device_class),
            self._job.resource_ids.get(node.slurm_name, ResourceIds()),
            self._snapshot.cluster.inventory.machines[node.slurm_name],
            node,
            self._snapshot.policy.gres,
        )

    def _usable(self, binding: Binding, device_class: str) -> list[Device]:
        every = self._devices.of_class(binding.node.name, device_class)
        if (granted := self._by_index(binding, device_class)) is not None:
            every = [*granted, *self._substitutes(binding, device_class, granted)]
        return [device for device in every if device.usable]

    def _substitutes(
        self, binding: Binding, device_class: str, granted: Sequence[Device]
    ) -> list[Device]:
        """Others of the same type, for devices that a pod of another running job has.

        That pod got them by another order of the devices, or before its job was recovered. On an
        external node nothing but us reads an index, so any device of the type will do.
        """
        snapshot, node = self._snapshot, binding.node
        machine = snapshot.cluster.inventory.machines[node.slurm_name]
        occupants = snapshot.occupants.get(node.slurm_name, ()) if machine.external else ()
        others = {o.pod.uid for o in occupants if not (o.stops_by or o.pod.refers_to(self._job))}
        holders = ((d, claim) for d in granted for claim in self._devices.holders(d))
        if not (taken := {d for d, claim in holders if others.intersection(claim.reserved_for)}):
            return []
        types = gres_types(self._resource(device_class), machine, node, snapshot.policy.gres)
        typed = [*zip(self._devices.of_class(node.name, device_class), types, strict=False)]
        lacking = {kind for device, kind in typed if device in taken}
        return [device for device, kind in typed if kind in lacking and device not in granted]

    def _without_index(self, binding: Binding, device_class: str) -> Rejection | None:
        """Any free device will do, unless a native job could be using it."""
        name, rejection = binding.node.slurm_name, rejections.NoDeviceIndex(device_class)
        hybrid = not self._snapshot.cluster.inventory.machines[name].external
        if hybrid and self._job.meta.sharing == "any":
            return rejection
        self.notices.append(Notify(binding.pod, GresHasNoIndex(name, rejection)))
        return None
