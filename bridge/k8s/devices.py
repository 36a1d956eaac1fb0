"""From the JSON of resource.k8s.io/v1 to our values. Each raises ValueError on bad input."""

import json
import sys
from collections.abc import Iterator, Mapping

from pydantic import AliasPath, Field

from bridge.k8s import cpu_groups, decode
from bridge.k8s.api import Json
from bridge.k8s.wire import Metadata, Named, Wire
from bridge.model.devices import (
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    MatchAttribute,
    Scalar,
    Selectors,
    Slice,
)

PREFIX = "/apis/resource.k8s.io/v1"

# Kubernetes' standard attribute, and those that the CPU driver and DRANET had before it.
_NUMA_ATTRIBUTES = ("resource.kubernetes.io/numaNode", "dra.cpu/numaNodeID", "dra.net/numaNode")


def _numa_node(attributes: Mapping[str, Mapping[str, object]]) -> int | None:
    """A list begins with the device's own NUMA node. Linux gives -1 for none."""
    match next((attributes[name] for name in _NUMA_ATTRIBUTES if name in attributes), None):
        case {"int": int(number)} | {"ints": [int(number), *_]} if number >= 0:
            return number
    return None


class _Device(Named):
    attributes: dict[str, dict[str, object]] = {}  # noqa: RUF012
    capacity: dict[str, dict[str, object]] = {}  # noqa: RUF012
    allow_multiple_allocations: bool = False
    taints: tuple[dict[str, object], ...] = ()
    binding_conditions: tuple[str, ...] = ()
    consumes_counters: tuple[object, ...] = ()

    def of(self, driver: str, pool: str) -> list[Device]:
        named = {k if "/" in k else f"{driver}/{k}": typed for k, typed in self.attributes.items()}
        attributes: dict[str, Scalar] = {}
        for key, typed in named.items():
            if isinstance(value := next(iter(typed.values()), None), Scalar):
                attributes[key] = value
        tainted = any(each.get("effect") in ("NoSchedule", "NoExecute") for each in self.taints)
        # Slurm knows nothing of devices that overlap, or that must be attached first.
        usable = not (tainted or self.binding_conditions or self.consumes_counters)
        properties = {
            "driver": driver,
            "attributes": self.attributes,
            "capacity": {key: str(each.get("value", 0)) for key, each in self.capacity.items()},
            "allowMultipleAllocations": self.allow_multiple_allocations,
        }
        text = sys.intern(json.dumps(properties, sort_keys=True))
        device = Device(driver, pool, self.name, attributes, usable, text, None, _numa_node(named))
        return [*(cpu_groups.cpus_of(device) if self.allow_multiple_allocations else ())] or [
            device
        ]


class _SliceSpec(Wire):
    driver: str
    node_name: str | None = None
    pool: str = Field(validation_alias=AliasPath("pool", "name"))
    generation: int = Field(0, validation_alias=AliasPath("pool", "generation"))
    devices: tuple[_Device, ...] | None = None


def resource_slice(raw: Json) -> Slice:
    meta, spec = (
        Metadata.model_validate(raw["metadata"]),
        _SliceSpec.model_validate(raw.get("spec")),
    )
    return Slice(
        uid=meta.uid,
        version=meta.resource_version,
        node=spec.node_name,
        pool=(spec.driver, spec.pool),
        generation=spec.generation,
        devices=tuple(d for each in spec.devices or () for d in each.of(spec.driver, spec.pool)),
    )


class _Selector(Wire):
    expression: str = Field("", validation_alias=AliasPath("cel", "expression"))


def _expressions(selectors: tuple[_Selector, ...]) -> Selectors:
    return tuple(each.expression.strip() for each in selectors)


class _ClassSpec(Wire):
    selectors: tuple[_Selector, ...] = ()
    extended_resource_name: str | None = None
    config: tuple[dict[str, object], ...] = ()


def device_class(raw: Json) -> DeviceClass:
    meta = Metadata.model_validate(raw["metadata"])
    spec = _ClassSpec.model_validate(raw.get("spec", {}))
    return DeviceClass(
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        created=meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0,
        selectors=_expressions(spec.selectors),
        extended_resource=spec.extended_resource_name,
        config=spec.config,
    )


class _Exactly(Wire):
    """A subrequest is the same, with a name."""

    name: str = ""
    device_class_name: str
    allocation_mode: str = "ExactCount"
    count: int = 1
    selectors: tuple[_Selector, ...] = ()
    admin_access: bool = False
    capacity: object = None


class _Request(Named):
    exactly: _Exactly | None = None
    first_available: tuple[_Exactly, ...] = ()

    @property
    def alternatives(self) -> tuple[_Exactly, ...]:
        return (self.exactly,) if self.exactly else self.first_available

    def decoded(self) -> Iterator[DeviceRequest]:
        for each in self.alternatives:
            name = self.name if self.exactly else f"{self.name}/{each.name}"
            selectors = _expressions(each.selectors)
            yield DeviceRequest(name, each.device_class_name, each.count, selectors)


class _Constraint(Wire):
    requests: frozenset[str] = frozenset()
    match_attribute: str | None = None


class _ClaimDevices(Wire):
    requests: tuple[_Request, ...] | None = None
    constraints: tuple[_Constraint, ...] = ()
    config: tuple[dict[str, object], ...] = ()

    @property
    def unsupported(self) -> tuple[str, ...]:
        exact = [each for request in self.requests or () for each in request.alternatives]
        present = {
            "a request of an unknown kind": not all(r.alternatives for r in self.requests or ()),
            "distinctAttribute": not all(each.match_attribute for each in self.constraints),
            "allocationMode All": any(each.allocation_mode != "ExactCount" for each in exact),
            "adminAccess": any(each.admin_access for each in exact),
            "capacity": any(each.capacity for each in exact),
        }
        return tuple(name for name, value in present.items() if value)


class _Result(Wire):
    request: str = ""
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None
    share_id: str | None = Field(None, validation_alias="shareID")


class _Allocation(Wire):
    results: tuple[_Result, ...] = Field((), validation_alias=AliasPath("devices", "results"))
    config: tuple[dict[str, object], ...] = Field(
        (), validation_alias=AliasPath("devices", "config")
    )

    def held(self) -> Iterator[Device]:
        """A device allocated with admin access is still free for others."""
        for each in (each for each in self.results if not each.admin_access):
            device = Device(each.driver, each.pool, each.device)
            yield from cpu_groups.shared(device, each.request, self.config if each.share_id else ())


class _Claim(Wire):
    metadata: Metadata
    spec: _ClaimDevices = Field(_ClaimDevices(), validation_alias=AliasPath("spec", "devices"))
    allocation: _Allocation | None = Field(None, validation_alias=AliasPath("status", "allocation"))
    users: tuple[dict[str, str], ...] = Field(
        (), validation_alias=AliasPath("status", "reservedFor")
    )


def device_claim(raw: Json) -> DeviceClaim:
    parsed = _Claim.model_validate(raw)
    meta, owner = parsed.metadata, decode.controller(parsed.metadata)
    results = parsed.allocation.results if parsed.allocation else ()
    return DeviceClaim(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        owner=owner.uid if owner else "",
        deleting=meta.deletion_timestamp is not None,
        finalizers=meta.finalizers,
        requests=tuple(r for each in parsed.spec.requests or () for r in each.decoded()),
        constraints=tuple(
            MatchAttribute(each.match_attribute, each.requests)
            for each in parsed.spec.constraints
            if each.match_attribute
        ),
        unsupported=parsed.spec.unsupported,
        config=parsed.spec.config,
        devices=tuple(parsed.allocation.held()) if parsed.allocation else None,
        served=frozenset(each.request for each in results),
        reserved_for=tuple(each.get("uid", "") for each in parsed.users),
    )
