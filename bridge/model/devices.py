"""Dynamic resource allocation: devices, their classes, and claims on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from bridge.formats.job_spec import subrequests_digest
from bridge.model.frozen_index import Index, first

MAX_CLAIM_DEVICES = 32  # Kubernetes' AllocationResultsMaxSize

Scalar = str | int | bool
Config = Mapping[str, object]  # for the driver; we only pass it on
Selectors = tuple[str, ...]  # CEL expressions, all of which must be true


@dataclass(frozen=True, slots=True)
class Device:
    driver: str
    pool: str
    name: str
    attributes: Mapping[str, Scalar] = field(default_factory=dict, compare=False)  # by domain/name
    usable: bool = field(default=True, compare=False)
    properties: str = field(default="", compare=False)  # all that a selector can see, as JSON
    cpu: int | None = None  # which one, if the driver publishes a group of CPUs as one device
    numa_node: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        path = f"{self.driver}/{self.pool}/{self.name}"
        return path if self.cpu is None else f"{path}/{self.cpu}"

    @property
    def whole(self) -> "Device":
        """The device that the driver knows."""
        return self if self.cpu is None else Device(self.driver, self.pool, self.name)


@dataclass(frozen=True, slots=True, eq=False)
class Selection:
    """What a list of selectors gives for the cluster's devices, which go by their `properties`."""

    matches: frozenset[str] = frozenset()
    errors: Mapping[str, str] = field(default_factory=dict)
    failure: str | None = None  # why it cannot be evaluated at all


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
    created: float = 0
    selectors: Selectors = ()
    extended_resource: str | None = None
    config: tuple[Config, ...] = ()


@dataclass(frozen=True, slots=True)
class DeviceRequest:
    name: str  # REQUEST/SUBREQUEST under `firstAvailable`
    device_class: str
    count: int
    selectors: Selectors = ()
    selection: Selection | None = None  # filled in with a pod's needs

    @property
    def parent(self) -> str:
        return self.name.partition("/")[0]

    def takes(self, device: Device) -> bool:
        """The device must be of its class."""
        return self.selection is None or device.properties in self.selection.matches


@dataclass(frozen=True, slots=True)
class MatchAttribute:
    attribute: str
    requests: frozenset[str] = frozenset()  # empty for all

    def covers(self, request: DeviceRequest) -> bool:
        return not self.requests or not self.requests.isdisjoint((request.name, request.parent))


@dataclass(frozen=True, slots=True)
class ClaimSpec:
    """What one claim asks for. The claims of one template are equal."""

    name: str = field(compare=False)
    requests: tuple[DeviceRequest, ...]
    constraints: tuple[MatchAttribute, ...] = ()
    extended: bool = False  # it is the claim for a pod's extended resources

    @property
    def alternatives(self) -> list[list[DeviceRequest]]:
        """For each request, its subrequests or else itself."""
        return [list(several) for _, several in groupby(self.requests, lambda each: each.parent)]

    @property
    def is_plain(self) -> bool:
        """Any devices of its classes will do."""
        return not (self.constraints or any(r.selectors or "/" in r.name for r in self.requests))


def combination_digest(claims: Iterable[ClaimSpec]) -> str:
    """It tells one choice of subrequests from another, and is empty if the claims have none."""
    requests = [each for claim in claims if not claim.extended for each in claim.requests]
    if all(each.name == each.parent for each in requests):
        return ""
    return subrequests_digest((r.name, r.device_class, r.count, r.selectors) for r in requests)


@dataclass(frozen=True, slots=True)
class DeviceUse:
    """A container's extended resource that DRA provides."""

    container: str
    resource: str
    request: DeviceRequest  # one for no devices is there to hold a further group of CPUs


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
    constraints: tuple[MatchAttribute, ...] = ()
    unsupported: tuple[str, ...] = ()  # by field name
    config: tuple[Config, ...] = ()
    devices: tuple[Device, ...] | None = None  # None until it is allocated
    served: frozenset[str] = frozenset()  # the names of the requests that have devices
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
    selections: Mapping[Selectors, Selection] = field(default_factory=dict)
    synonyms: Mapping[str, str] = field(default_factory=dict)  # see `counted_as`
    by_resource: Mapping[str, str] = field(default_factory=dict)  # by extendedResourceName, a class
    cpu_groups: int = 0  # the most that any node has
    error: str | None = None  # why these objects cannot all be read

    def claim(self, namespace: str, name: str) -> DeviceClaim | None:
        return first(self.claims, f"{namespace}/{name}")

    def device_class(self, name: str) -> DeviceClass | None:
        return first(self.classes, name)

    def on(self, node: str) -> Index[Device]:
        """A node's devices by the class that they count as, in the order of Slurm's indexes."""
        return self.by_node.get(node, {})

    def counted_as(self, device_class: str) -> str:
        """Classes with the same selectors share their devices, under one's name or a profile's."""
        return self.synonyms.get(device_class, device_class)

    def of_class(self, node: str, device_class: str) -> Sequence[Device]:
        return self.on(node).get(self.counted_as(device_class), ())

    def holders(self, device: Device) -> Sequence[DeviceClaim]:
        return self.holding.get(str(device)) or self.holding.get(str(device.whole), ())
