"""What a pod's volumes ask of its node, and what must be done for them once that is chosen."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.selector import NodeSelector, Requirement, admits
from bridge.model.stock import Stock
from bridge.model.storage import StorageClass, Volume, VolumeClaim, VolumeRequest

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


@dataclass
class Footing:
    selectors: set[NodeSelector] = field(default_factory=set)
    volume_requests: dict[str, VolumeRequest] = field(default_factory=dict)  # by claim
    hindrances: list[str] = field(default_factory=list)
    provisioning: list[str] = field(default_factory=list)


def _zones(volume: Volume) -> Iterator[NodeSelector]:
    """Older volumes tell where they are by labels. A node that has no such label passes."""
    for key in _ZONE_LABELS:
        if key in volume.labels:
            within = Requirement(key, "In", tuple(volume.labels[key].split("__")))
            yield ((within,), (Requirement(key, "DoesNotExist"),))


def match(
    volume_requests: Sequence[VolumeRequest], free: Iterable[Volume], node: Node
) -> list[Volume | None] | None:
    """For each, the smallest volume that will do, or None to have one made. None if they lack."""
    left = sorted(free, key=lambda each: (each.offer.size, each.name))
    found: list[Volume | None] = [None] * len(volume_requests)
    for at, want in sorted(enumerate(volume_requests), key=lambda pair: -pair[1].spec.size):
        if volume := next((each for each in left if each.grants(want.spec)), None):
            found[at] = volume
            left.remove(volume)
        elif not admits(want.made_on, node):
            return None
    return found


def _waiting_class(claim: VolumeClaim, stock: Stock) -> StorageClass | None:
    """The claim's class, if that leaves it unbound until a node is chosen."""
    found = stock.storage_class(claim.spec.storage_class)
    return found if found and found.waits_for_pod and not claim.volume else None


def _under_way(claim: VolumeClaim, stock: Stock) -> bool:
    return bool(claim.volume or claim.selected_node or stock.has_volume_kept(claim))


def _unbound(claim: VolumeClaim, stock: Stock, footing: Footing) -> str | None:
    if _under_way(claim, stock):
        footing.provisioning.append(claim.name)
        return None
    if (storage_class := _waiting_class(claim, stock)) is None:
        return "is not bound to a volume yet"
    footing.volume_requests[claim.name] = VolumeRequest(claim.spec, storage_class.makes_on)
    return None


def _assess(pod: Pod, name: str, stock: Stock, footing: Footing, *, own: bool) -> str | None:
    if trouble := stock.unreadable(devices=False):
        return f"cannot be read: {trouble}"
    if (claim := stock.volume_claim(pod.namespace, name)) is None:
        return "does not exist"
    if claim.deleting:
        return "is being deleted"
    if own and claim.owner != pod.uid:
        return "was not made for this pod; delete it"
    if "ReadWriteOncePod" in claim.spec.modes and stock.is_mounted(claim):
        return "is ReadWriteOncePod, and another pod has it"
    if not claim.bound:
        return _unbound(claim, stock, footing)
    if (volume := stock.volume(claim.volume)) is None:
        return f"is bound to the volume {claim.volume}, which does not exist"
    footing.selectors.update(_zones(volume), [volume.affinity] if volume.affinity else [])
    return None


def footing_of(pod: Pod, stock: Stock) -> Footing:
    footing = Footing()
    for name, own in pod.volume_claims:
        if problem := _assess(pod, name, stock, footing, own=own):
            footing.hindrances.append(f"The PersistentVolumeClaim {name} {problem}.")
    return footing


@dataclass(frozen=True)
class Order:
    claim: VolumeClaim
    node: Node
    volume: Volume | None  # None if one is to be made


def orders(
    bindings: Sequence[tuple[Pod, Node]], stock: Stock, free_on: Callable[[Node], Sequence[Volume]]
) -> list[Order] | Node:
    """For each claim that waits for a node. Else a node that has no volume left for one."""
    firsts = {
        name: (pod, node, want)
        for pod, node in reversed(bindings)
        for name, want in zip(pod.unbound_claims, pod.needs.volume_requests, strict=True)
    }
    on_node: dict[str, list[tuple[VolumeClaim, Node, VolumeRequest]]] = defaultdict(list)
    for name, (pod, node, want) in firsts.items():
        if claim := stock.volume_claim(pod.namespace, name):
            on_node[node.name].append((claim, node, want))
    found, taken = [], set[str]()
    for claims in on_node.values():
        node = claims[0][1]
        free = (each for each in free_on(node) if each.uid not in taken)
        if (volumes := match([want for _, _, want in claims], free, node)) is None:
            return node
        found += [
            Order(each[0], node, volume) for each, volume in zip(claims, volumes, strict=True)
        ]
        taken.update(volume.uid for volume in volumes if volume)
    return found


def _attachments(pods: Iterable[Pod], stock: Stock) -> set[tuple[str, str]]:
    """Each claim's UID, after its CSI driver."""
    found = set()
    for pod in pods:
        claims = (stock.volume_claim(pod.namespace, name) for name, _ in pod.volume_claims)
        for claim in filter(None, claims):
            if volume := stock.volume(claim.volume):
                found.add((volume.driver, claim.uid))
            elif storage_class := stock.storage_class(claim.spec.storage_class):
                found.add((storage_class.provisioner, claim.uid))
    return found


def over_attach_limit(
    pods: Sequence[Pod], occupants: Iterable[Pod], node: Node, stock: Stock
) -> str | None:
    limits = stock.attach_limits(node.name)
    if not limits or not (wanted := _attachments(pods, stock)):
        return None
    present = _attachments(occupants, stock)
    counts = Counter(driver for driver, _ in wanted | present)
    over = (name for name, _ in wanted - present if counts[name] > limits.get(name, counts[name]))
    return next((f"at its limit of {limits[name]} {name} volumes" for name in over), None)
