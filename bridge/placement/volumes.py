"""What a pod's volumes ask of its node, and what must be done for them once that is chosen."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.selector import NodeSelector, Requirement, admits, selects
from bridge.model.stock import Stock
from bridge.model.storage import StorageClass, Volume, VolumeClaim

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


@dataclass
class Footing:
    selectors: set[NodeSelector] = field(default_factory=set)
    hindrances: list[str] = field(default_factory=list)
    provisioning: list[str] = field(default_factory=list)


def _zones(volume: Volume) -> Iterator[NodeSelector]:
    """Older volumes tell where they are by labels. A node that has no such label passes."""
    for key in _ZONE_LABELS:
        if key in volume.labels:
            within = Requirement(key, "In", tuple(volume.labels[key].split("__")))
            yield ((within,), (Requirement(key, "DoesNotExist"),))


def _matching(claim: VolumeClaim, stock: Stock) -> list[Volume]:
    wish = claim.wish
    return [
        volume
        for volume in stock.available_volumes(wish.storage_class)
        if volume.offer.size >= wish.size
        and volume.offer.modes >= wish.modes
        and volume.offer.volume_mode == wish.volume_mode
        and volume.offer.attributes_class == wish.attributes_class
        and selects(wish.selector, volume.labels)
    ]


def _either(selectors: Iterable[NodeSelector]) -> NodeSelector:
    """Local volumes name one node each. A single term for them all is far cheaper to test."""
    values: dict[tuple[str, bool], set[str]] = {}
    terms = []
    for term in dict.fromkeys(term for selector in selectors for term in selector):
        if len(term) == 1 and term[0].operator == "In":
            values.setdefault((term[0].key, term[0].on_name), set()).update(term[0].values)
        else:
            terms.append(term)
    joined = (Requirement(key, "In", (*sorted(v),), name) for (key, name), v in values.items())
    return (*((each,) for each in joined), *terms)


def _waiting_class(claim: VolumeClaim, stock: Stock) -> StorageClass | None:
    """The claim's class, if that leaves it unbound until a node is chosen."""
    found = stock.storage_class(claim.wish.storage_class)
    return found if found and found.waits_for_pod and not claim.volume else None


def _under_way(claim: VolumeClaim, stock: Stock) -> bool:
    return bool(claim.volume or claim.selected_node or stock.has_volume_kept(claim))


def _unbound(claim: VolumeClaim, stock: Stock, footing: Footing) -> str | None:
    if _under_way(claim, stock):
        footing.provisioning.append(claim.name)
        return None
    if (storage_class := _waiting_class(claim, stock)) is None:
        return "is not bound to a volume yet"
    options = [volume.affinity for volume in _matching(claim, stock)]
    options += [storage_class.topologies] if storage_class.provisions else []
    if not options:
        return f"matches no free volume, and its class {storage_class.name} makes none"
    if None not in options:
        footing.selectors.add(_either(each for each in options if each is not None))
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
    if "ReadWriteOncePod" in claim.wish.modes and stock.is_mounted(claim):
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


def orders(berths: Sequence[tuple[Pod, Node]], stock: Stock) -> list[Order] | Node:
    """For each claim that waits for a node. Else a node that has no volume left for one."""
    claims = {
        claim.uid: (claim, node, storage_class)
        for pod, node in reversed(berths)
        for name, _ in pod.volume_claims
        if (claim := stock.volume_claim(pod.namespace, name))
        and (storage_class := _waiting_class(claim, stock))
        and not _under_way(claim, stock)
    }
    found, taken = [], set[str]()
    # The largest choose first, and each takes the smallest that will do.
    for claim, node, storage_class in sorted(claims.values(), key=lambda each: -each[0].wish.size):
        near = (
            v for v in _matching(claim, stock) if v.uid not in taken and admits(v.affinity, node)
        )
        if volume := min(near, key=lambda each: (each.offer.size, each.name), default=None):
            taken.add(volume.uid)
        elif not (storage_class.provisions and admits(storage_class.topologies, node)):
            return node
        found.append(Order(claim, node, volume))
    return found
