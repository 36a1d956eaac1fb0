"""What a pod's volumes ask of its node, and which volume each claim gets once that is chosen."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.reasons import claims, rejections
from bridge.model.reasons.base import ClaimProblem, Rejection
from bridge.model.reasons.claims import VOLUME_CLAIM
from bridge.model.selector import NodeSelector, Requirement, admits
from bridge.model.storage import Storage, Volume, VolumeClaim, VolumeRequest

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


@dataclass
class PodVolumes:
    """A pod's claims, sorted by how they stand."""

    selectors: set[NodeSelector] = field(default_factory=set)  # of the bound ones' volumes
    requests: dict[str, VolumeRequest] = field(default_factory=dict)  # they wait for a node
    provisioning: list[str] = field(default_factory=list)
    problems: list[ClaimProblem] = field(default_factory=list)


def _zones(volume: Volume) -> Iterator[NodeSelector]:
    """Older volumes tell where they are by labels. A node that has no such label passes."""
    for key in _ZONE_LABELS:
        if key in volume.labels:
            within = Requirement(key, "In", tuple(volume.labels[key].split("__")))
            yield ((within,), (Requirement(key, "DoesNotExist"),))


def _add_unbound(claim: VolumeClaim, storage: Storage, found: PodVolumes) -> ClaimProblem | None:
    if claim.volume or claim.selected_node or storage.has_reserved_volume(claim):
        found.provisioning.append(claim.name)
        return None
    storage_class = storage.storage_class(claim.spec.storage_class)
    if not (storage_class and storage_class.waits_for_pod):
        return claims.NotBound(VOLUME_CLAIM, claim.name)
    found.requests[claim.name] = VolumeRequest(claim.spec, storage_class.makes_on)
    return None


def _add_claim(
    pod: Pod, name: str, storage: Storage, found: PodVolumes, *, ephemeral: bool
) -> ClaimProblem | None:
    if storage.error:
        return claims.Unreadable(VOLUME_CLAIM, name, storage.error)
    if (claim := storage.claim(pod.namespace, name)) is None:
        return claims.Missing(VOLUME_CLAIM, name)
    if claim.deleting:
        return claims.BeingDeleted(VOLUME_CLAIM, name)
    if ephemeral and claim.owner != pod.uid:
        return claims.NotOwned(VOLUME_CLAIM, name)
    if "ReadWriteOncePod" in claim.spec.modes and storage.is_mounted(claim):
        return claims.MountedElsewhere(VOLUME_CLAIM, name)
    if not claim.bound:
        return _add_unbound(claim, storage, found)
    if (volume := storage.volume(claim.volume)) is None:
        return claims.VolumeMissing(VOLUME_CLAIM, name, claim.volume)
    found.selectors.update(_zones(volume), [volume.affinity] if volume.affinity else [])
    return None


def volumes_of(pod: Pod, storage: Storage) -> PodVolumes:
    found = PodVolumes()
    for name, ephemeral in pod.volume_claims:
        if problem := _add_claim(pod, name, storage, found, ephemeral=ephemeral):
            found.problems.append(problem)
    return found


def unbound_claims(pod: Pod) -> Iterator[tuple[str, VolumeRequest]]:
    return zip(pod.unbound_claims, pod.needs.volume_requests, strict=True)


def too_few_free(pods: Sequence[Pod], storage: Storage) -> ClaimProblem | None:
    """A volume that several nodes can reach counts on each of them, so count them all once too."""
    requests = {name: request for pod in pods for name, request in unbound_claims(pod)}
    specs = Counter(each.spec for each in requests.values() if each.made_on == ())
    for spec, count in specs.items() if len(requests) > 1 else ():
        if (free := sum(each.satisfies(spec) for each in storage.available_volumes())) < count:
            return claims.TooFewFreeVolumes(spec.storage_class, count, free)
    return None


def match(
    requests: Sequence[VolumeRequest], free: Iterable[Volume], node: Node
) -> list[Volume | None] | None:
    """For each, the smallest volume that will do, or None to have one made. None if they lack."""
    left = sorted(free, key=lambda each: (each.spec.size, each.name))
    found: list[Volume | None] = [None] * len(requests)
    for at, request in sorted(enumerate(requests), key=lambda pair: -pair[1].spec.size):
        if volume := next((each for each in left if each.satisfies(request.spec)), None):
            found[at] = volume
            left.remove(volume)
        elif not admits(request.made_on, node):
            return None
    return found


@dataclass(frozen=True)
class VolumeBinding:
    claim: VolumeClaim
    node: Node
    volume: Volume | None  # None if one is to be provisioned


def volume_bindings(
    placed: Sequence[tuple[Pod, Node]],
    storage: Storage,
    free_on: Callable[[Node], Sequence[Volume]],
) -> list[VolumeBinding] | Node:
    """For each claim that waits for a node. Else a node that has no volume left for one."""
    firsts = {
        name: (pod, node, request)
        for pod, node in reversed(placed)
        for name, request in unbound_claims(pod)
    }
    on_node: dict[str, list[tuple[VolumeClaim, Node, VolumeRequest]]] = defaultdict(list)
    for name, (pod, node, request) in firsts.items():
        if claim := storage.claim(pod.namespace, name):
            on_node[node.name].append((claim, node, request))
    found, taken = [], set[str]()
    for waiting in on_node.values():
        node = waiting[0][1]
        free = (each for each in free_on(node) if each.uid not in taken)
        if (volumes := match([request for _, _, request in waiting], free, node)) is None:
            return node
        pairs = zip(waiting, volumes, strict=True)
        found += [VolumeBinding(claim, node, volume) for (claim, _, _), volume in pairs]
        taken.update(volume.uid for volume in volumes if volume)
    return found


def _attachments(pods: Iterable[Pod], storage: Storage) -> set[tuple[str, str]]:
    """Each claim's UID, after its CSI driver."""
    found = set()
    for pod in pods:
        named = (storage.claim(pod.namespace, name) for name, _ in pod.volume_claims)
        for claim in filter(None, named):
            if volume := storage.volume(claim.volume):
                found.add((volume.driver, claim.uid))
            elif storage_class := storage.storage_class(claim.spec.storage_class):
                found.add((storage_class.provisioner, claim.uid))
    return found


def over_attach_limit(
    pods: Sequence[Pod], occupants: Iterable[Pod], node: Node, storage: Storage
) -> Rejection | None:
    limits = storage.attach_limits(node.name)
    if not limits or not (wanted := _attachments(pods, storage)):
        return None
    present = _attachments(occupants, storage)
    counts = Counter(driver for driver, _ in wanted | present)
    over = (name for name, _ in wanted - present if counts[name] > limits.get(name, counts[name]))
    return next((rejections.AttachLimitReached(name, limits[name]) for name in over), None)
