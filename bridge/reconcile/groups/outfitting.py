"""Between the choice of nodes and the bind: give the pods their volumes and their devices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bridge.formats.names import CLAIM_FINALIZER, DEVICE_CLASS_PREFIX
from bridge.model.devices import Assignment, Device, DeviceClaim
from bridge.model.job import Job, ResourceIds
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.placement import devices, volumes
from bridge.placement.claims import claims_of
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.actions import (
    Action,
    AllocateClaims,
    Binding,
    CreateClaim,
    FreeClaim,
    NameClaim,
    Notify,
    OrderVolume,
    ProtectClaim,
    Remember,
)
from bridge.reconcile.groups.observed import Observed, Ordered


@dataclass(frozen=True)
class Lack:
    node: str  # by Slurm's name
    reason: str


def order_volumes(
    seen: Observed, cluster: ClusterSnapshot, job: Job, bindings: Sequence[Binding], now: float
) -> list[Action] | Lack:
    orders = volumes.orders(
        [(each.pod, each.node) for each in bindings], seen.stock, cluster.free_volumes
    )
    if isinstance(orders, Node):
        return Lack(orders.slurm_name, "short of a volume for one of the pod's claims")
    ordered = seen.memory.ordered
    sent = ordered.claims if ordered and ordered.nonce == job.meta.nonce else frozenset()
    # A provisioner that cannot serve a node takes its name off the claim.
    if refused := next((order for order in orders if order.claim.uid in sent), None):
        return Lack(refused.node.slurm_name, f"refused by the provisioner of {refused.claim.name}")
    asked = Ordered(job.meta.nonce, now, sent | {o.claim.uid for o in orders if o.volume is None})
    return (
        [*map(OrderVolume, orders), Remember(replace(seen.memory, ordered=asked))] if orders else []
    )


def free_claims(seen: Observed, pods: Sequence[Pod]) -> list[Action]:
    """Those that are allocated to pods which are not going to use them."""
    return [
        FreeClaim(claim)
        for pod in pods
        if pod.uses_devices
        for claim in claims_of(pod, seen.stock)
        if claim.reserved_for == (pod.uid,)
    ]


class _Quartermaster:
    """Shares out the devices that Slurm granted to one job."""

    def __init__(self, seen: Observed, cluster: ClusterSnapshot, job: Job) -> None:
        self._seen, self._floor, self._job = seen, cluster, job
        self._given: set[Device] = set()
        self.notices: list[Action] = []

    def _chosen(self, binding: Binding, device_class: str) -> list[Device] | None:
        node, name = binding.node, binding.node.slurm_name
        return devices.chosen(
            DEVICE_CLASS_PREFIX + device_class,
            self._seen.stock.devices(node.name).get(device_class, []),
            self._job.resource_ids.get(name, ResourceIds()),
            self._floor.inventory.machines[name],
            node,
            self._seen.policy.gres,
        )

    def granted(self, binding: Binding, device_class: str) -> list[Device]:
        if (found := self._chosen(binding, device_class)) is None:
            found = self._seen.stock.devices(binding.node.name).get(device_class, [])
        return [device for device in found if device.usable]

    def _unindexed(self, binding: Binding, device_class: str) -> Lack | None:
        """Any free device will do, unless a native job could be using it."""
        name = binding.node.slurm_name
        fault = f"without an index in Slurm for its {device_class} devices, which need files"
        if self._job.meta.sharing == "any" and not self._floor.inventory.machines[name].external:
            return Lack(name, fault)
        message = f"{name} is {fault}. slurm-bridge chose among the free ones."
        self.notices.append(Notify(binding.pod, "GresHasNoIndex", message))
        return None

    def is_right(self, binding: Binding, claim: DeviceClaim) -> bool:
        allowed = {d for each in claim.requests for d in self.granted(binding, each.device_class)}
        return allowed.issuperset(claim.devices or ())

    def assign(self, binding: Binding, claim: DeviceClaim) -> Assignment | Lack:
        stock, pairs, classes = self._seen.stock, [], {}
        for request in claim.requests:
            unindexed = self._chosen(binding, request.device_class) is None
            if unindexed and (lack := self._unindexed(binding, request.device_class)):
                return lack
            granted = self.granted(binding, request.device_class)
            free = [d for d in granted if d not in self._given and not stock.holders(d)]
            found = stock.device_class(request.device_class)
            if found is None or len(free) < request.count:
                reason = (
                    f"short of free {request.device_class} devices among those that Slurm chose"
                )
                return Lack(binding.node.slurm_name, reason)
            classes[found.name] = found
            pairs += [(request, device) for device in free[: request.count]]
            self._given.update(free[: request.count])
        return Assignment(claim, binding.node.name, tuple(pairs), classes)


def _preparations(
    seen: Observed, master: _Quartermaster, bindings: Sequence[Binding]
) -> Iterator[Action]:
    for binding in bindings:
        claims = claims_of(binding.pod, seen.stock)
        if binding.pod.device_uses and binding.pod.extended_claim not in {
            each.name for each in claims
        }:
            yield CreateClaim(binding.pod)
        for claim in claims:
            if CLAIM_FINALIZER not in claim.finalizers:
                yield ProtectClaim(claim)
            elif not master.is_right(binding, claim):
                yield FreeClaim(claim)


def allocate_devices(
    seen: Observed, cluster: ClusterSnapshot, job: Job, bindings: Sequence[Binding]
) -> list[Action] | Lack:
    """Each step can be taken again after a fault, and makes nothing twice."""
    bindings = [binding for binding in bindings if binding.pod.uses_devices]
    master = _Quartermaster(seen, cluster, job)
    if preparations := [*_preparations(seen, master, bindings)]:
        return preparations
    assignments = []
    for binding in bindings:
        for claim in (each for each in claims_of(binding.pod, seen.stock) if each.devices is None):
            if isinstance(assignment := master.assign(binding, claim), Lack):
                return assignment
            assignments.append((assignment, binding.pod))
    if assignments:
        return [*master.notices, AllocateClaims(tuple(assignments))]
    return [NameClaim(b.pod) for b in bindings if b.pod.device_uses and not b.pod.names_its_claim]
