"""Persistent volumes, as far as they decide where a pod can run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bridge.model.frozen_index import Index, first
from bridge.model.selector import NodeSelector, Requirement, selects


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeSpec:
    """What a claim asks of a volume."""

    storage_class: str = ""
    size: int = 0
    modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    attributes_class: str = ""
    selector: tuple[Requirement, ...] = ()


@dataclass(frozen=True, slots=True)
class VolumeRequest:
    """A claim that gets its volume once the node is chosen."""

    spec: VolumeSpec
    made_on: NodeSelector | None  # where its class can make one; no term, if nowhere


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeClaim:
    namespace: str
    name: str
    uid: str
    version: int = field(default=0, compare=False)
    owner: str = ""  # the UID of its controller
    deleting: bool = False
    spec: VolumeSpec = VolumeSpec()
    volume: str = ""
    bound: bool = False
    selected_node: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Volume:
    name: str
    uid: str
    version: int = field(default=0, compare=False)
    labels: Mapping[str, str] = field(default_factory=dict)
    spec: VolumeSpec = VolumeSpec()
    available: bool = False
    kept_for: str = ""  # the claim, as namespace/name, that it is or will be bound to
    affinity: NodeSelector | None = None
    driver: str = ""  # of CSI

    def satisfies(self, wanted: VolumeSpec) -> bool:
        own = self.spec
        return (
            (own.storage_class, own.volume_mode, own.attributes_class)
            == (wanted.storage_class, wanted.volume_mode, wanted.attributes_class)
            and own.size >= wanted.size
            and own.modes >= wanted.modes
            and selects(wanted.selector, self.labels)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class StorageClass:
    name: str
    uid: str
    version: int = field(default=0, compare=False)
    waits_for_pod: bool = False
    provisioner: str = ""
    makes_on: NodeSelector | None = ()  # no term, if it makes no volumes


@dataclass(frozen=True, slots=True, kw_only=True)
class AttachLimits:
    """How many volumes each CSI driver can attach to a node."""

    name: str
    uid: str
    version: int = field(default=0, compare=False)
    by_driver: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Storage:
    """The cluster's volumes at one moment. Claims go by namespace/name, and the rest by name."""

    claims: Index[VolumeClaim] = field(default_factory=dict)
    volumes: Index[Volume] = field(default_factory=dict)
    available: Index[Volume] = field(default_factory=dict)
    reserved: Index[Volume] = field(default_factory=dict)  # by the claim that each is kept for
    classes: Index[StorageClass] = field(default_factory=dict)
    limits: Index[AttachLimits] = field(default_factory=dict)
    mounted: frozenset[str] = frozenset()  # the claims of pods that have a node and may run
    error: str | None = None  # why these objects cannot all be read

    def claim(self, namespace: str, name: str) -> VolumeClaim | None:
        return first(self.claims, f"{namespace}/{name}")

    def volume(self, name: str) -> Volume | None:
        return first(self.volumes, name)

    def available_volumes(self) -> list[Volume]:
        return [volume for volumes in self.available.values() for volume in volumes]

    def storage_class(self, name: str) -> StorageClass | None:
        return first(self.classes, name)

    def attach_limits(self, node: str) -> Mapping[str, int]:
        found = first(self.limits, node)
        return found.by_driver if found else {}

    def has_reserved_volume(self, claim: VolumeClaim) -> bool:
        return f"{claim.namespace}/{claim.name}" in self.reserved

    def is_mounted(self, claim: VolumeClaim) -> bool:
        return f"{claim.namespace}/{claim.name}" in self.mounted
