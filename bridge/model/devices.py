"""Dynamic resource allocation: devices, their classes, and claims on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bridge.model.frozen_index import Index, first

Scalar = str | int | bool
Config = Mapping[str, object]  # for the driver; we only pass it on


@dataclass(frozen=True, slots=True)
class Device:
    driver: str
    pool: str
    name: str
    # By domain/name; the driver's name is under the empty key.
    attributes: Mapping[str, Scalar] = field(default_factory=dict, compare=False)
    usable: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        return f"{self.driver}/{self.pool}/{self.name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Slice:
    uid: str
    version: int = 0
    node: str | None
    pool: tuple[str, str]  # with its driver
    generation: int = 0
    devices: tuple[Device, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceClass:
    name: str
    uid: str
    version: int = field(default=0, compare=False)
    # The values that a device's attributes must have. None if we cannot read its selectors.
    tests: tuple[tuple[str, Scalar], ...] | None = ()
    config: tuple[Config, ...] = ()

    def has(self, device: Device) -> bool:
        return self.tests is not None and all(
            type(found := device.attributes.get(key)) is type(value) and found == value
            for key, value in self.tests
        )


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    name: str
    device_class: str
    count: int


@dataclass(frozen=True, slots=True)
class DeviceUse:
    """A container's extended resource that DRA provides."""

    container: str
    request: DeviceRequest


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceClaim:
    namespace: str
    name: str
    uid: str
    version: int = field(default=0, compare=False)
    owner: str = ""  # the UID of its controller
    deleting: bool = False
    finalizers: tuple[str, ...] = ()
    requests: tuple[DeviceRequest, ...] = ()
    unsupported: tuple[str, ...] = ()  # by field name
    config: tuple[Config, ...] = ()
    devices: tuple[Device, ...] | None = None  # None until it is allocated
    reserved_for: tuple[str, ...] = ()  # UIDs


@dataclass(frozen=True, slots=True)
class Assignment:
    """The devices of one node that are to go to a claim."""

    claim: DeviceClaim
    node: str
    devices: tuple[tuple[DeviceRequest, Device], ...]
    classes: Mapping[str, DeviceClass]


@dataclass(frozen=True, slots=True, kw_only=True)
class Devices:
    """The cluster's DRA objects at one moment."""

    claims: Index[DeviceClaim] = field(default_factory=dict)  # by namespace/name
    holding: Index[DeviceClaim] = field(default_factory=dict)  # by each device that they have
    classes: Index[DeviceClass] = field(default_factory=dict)
    by_node: Mapping[str, Index[Device]] = field(default_factory=dict)
    error: str | None = None  # why these objects cannot all be read

    def claim(self, namespace: str, name: str) -> DeviceClaim | None:
        return first(self.claims, f"{namespace}/{name}")

    def device_class(self, name: str) -> DeviceClass | None:
        return first(self.classes, name)

    def on(self, node: str) -> Index[Device]:
        """A node's devices by class, in the order of their names."""
        return self.by_node.get(node, {})

    def holders(self, device: Device) -> Sequence[DeviceClaim]:
        return self.holding.get(str(device), ())
