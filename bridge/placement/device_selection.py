"""Makes a request such that whichever devices Slurm picks will satisfy the pod's claims.

Slurm knows a device's GRES type and nothing else about it. So the request names the type where
that helps, and excludes each node on which Slurm could still pick wrongly. A job for whole nodes
has every device, and the bridge picks.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.devices import ClaimSpec, Device, DeviceRequest, Devices
from bridge.model.gres import CPU, merged
from bridge.model.pod import Needs
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.resources import Gres
from bridge.model.role import Demand
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.device_search import pick_devices
from bridge.placement.devices import gres_types
from bridge.placement.node_info import NodeInfo

Pools = Mapping[str, Sequence[Device]]  # by class, the devices from which Slurm may pick


def _any_will_do(claim: ClaimSpec, pools: Pools, info: NodeInfo) -> bool:
    """Requests of a class that has no pool are not judged."""

    def pool(request: DeviceRequest) -> Sequence[Device]:
        return pools.get(info.devices.counted_as(request.device_class), ())

    for several in claim.alternatives:  # they have one class and one count
        devices = pool(several[0])
        if several[0].count == 1:
            served = all(any(each.takes(device) for each in several) for device in devices)
        else:
            served = any(all(map(each.takes, devices)) for each in several)
        if not served:
            return False
    for constraint in claim.constraints:
        covered = [each[0] for each in claim.alternatives if any(map(constraint.covers, each))]
        found = (d.attributes.get(constraint.attribute) for each in covered for d in pool(each))
        values = {(type(each), each) for each in found}
        several_devices = sum(each.count for each in covered) > 1
        if (type(None), None) in values or (len(values) > 1 and several_devices):
            return False
    return True


def members_served(
    needs: Needs, node: str, devices: Devices, most: int, *, free: bool = False
) -> int:
    """How many such pods would get devices there, one by one. With `free`, none that are held."""
    taken = set[Device]()

    def offer(request: DeviceRequest) -> list[Device]:
        every = devices.of_class(node, request.device_class)
        return [each for each in every if not (each in taken or (free and devices.holders(each)))]

    for served in range(most):
        if isinstance(picked := pick_devices(needs.device_claims, offer), Rejection):
            return served
        taken.update(device for each in picked for _, device in each)
    return most


@dataclass(frozen=True)
class _NodeDevices:
    info: NodeInfo
    demand: Demand

    def types(self, device_class: str) -> list[tuple[Device, str | None]]:
        info = self.info
        devices = info.devices.on(info.node.name).get(device_class, ())
        resource = DEVICE_CLASS_PREFIX + device_class
        kinds = info.machine and gres_types(resource, info.machine, info.node, info.policy.gres)
        return [*zip(devices, kinds or [None] * len(devices), strict=False)]

    def _pool(self, device_class: str, gres: Sequence[Gres]) -> list[Device]:
        item = self.info.policy.gres.find(DEVICE_CLASS_PREFIX + device_class)
        named = {each.type for each in gres if item and each.name == item.name} or {None}
        return [d for d, kind in self.types(device_class) if None in named or kind in named]

    def any_will_do(self, classes: Sequence[str], gres: Sequence[Gres]) -> bool:
        needs = self.demand.role.needs
        pools, amounts = {each: self._pool(each, gres) for each in classes}, dict(needs.requests)
        return all(
            len(pool) >= amounts.get(DEVICE_CLASS_PREFIX + name, 0) for name, pool in pools.items()
        ) and all(_any_will_do(claim, pools, self.info) for claim in needs.device_claims)

    def serves_all(self, members: int) -> bool:
        """Whether as many members as could be put on the node would get devices, one by one."""
        needs, info = self.demand.role.needs, self.info
        most = min(members, self.demand.role.count, info.room.places(needs))
        return members_served(needs, info.node.name, info.devices, most) == most


def _typed(gres: Sequence[Gres], name: str, kind: str | None) -> tuple[Gres, ...]:
    return merged(replace(g, type=g.type or kind) if g.name == name else g for g in gres)


def _with_best_type(
    gres: tuple[Gres, ...], device_class: str, nodes: Sequence[_NodeDevices]
) -> tuple[Gres, ...]:
    """The type that leaves the most nodes to choose from. No type at all wins a tie."""
    item = nodes[0].info.policy.gres.find(DEVICE_CLASS_PREFIX + device_class)
    if item is None or item.name == CPU:
        return gres
    usable = Counter(
        kind
        for node in nodes
        for kind in {None, *(each for _, each in node.types(device_class))}
        if node.any_will_do([device_class], _typed(gres, item.name, kind))
    )
    best = min(usable, key=lambda kind: (-usable[kind], kind or ""), default=None)
    return _typed(gres, item.name, best)


def select_devices(
    demand: Demand, cluster: ClusterSnapshot, members_alone: int
) -> tuple[tuple[Gres, ...], Mapping[str, Rejection]]:
    """The GRES to ask for, and the nodes to exclude, by Kubernetes' names for them.

    `members_alone` is 0 unless the job takes whole nodes. It is then the most members on a node.
    """
    needs, gres = demand.role.needs, demand.gres
    candidates = cluster.after_repairs.candidates(needs, demand.size, demand.partition)
    nodes = [_NodeDevices(cluster.info(each.name), demand) for each in candidates.machines]
    if not nodes:
        return gres, {}
    reason: Rejection
    if members_alone:
        reason = rejections.TooFewMatchingDevices()
        return gres, {n.info.node.name: reason for n in nodes if not n.serves_all(members_alone)}
    counted_as = nodes[0].info.devices.counted_as
    classes = sorted(
        {counted_as(r.device_class) for claim in needs.device_claims for r in claim.requests}
    )
    for each in classes:
        gres = _with_best_type(gres, each, nodes)
    reason = rejections.SlurmMayPickOtherDevices()
    return gres, {n.info.node.name: reason for n in nodes if not n.any_will_do(classes, gres)}
