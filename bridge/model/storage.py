"""Persistent volumes, as far as they decide where a pod can run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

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
    offer: VolumeSpec = VolumeSpec()
    available: bool = False
    kept_for: str = ""  # the claim, as namespace/name, that it is or will be bound to
    affinity: NodeSelector | None = None
    driver: str = ""  # of CSI

    def grants(self, spec: VolumeSpec) -> bool:
        offer = self.offer
        return (
            (offer.storage_class, offer.volume_mode, offer.attributes_class)
            == (spec.storage_class, spec.volume_mode, spec.attributes_class)
            and offer.size >= spec.size
            and offer.modes >= spec.modes
            and selects(spec.selector, self.labels)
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
