"""From the JSON of resource.k8s.io/v1 to our values. Each raises ValueError on bad input."""

from pydantic import AliasPath, Field

from bridge.k8s import cel, decode
from bridge.k8s.api import Json
from bridge.k8s.wire import Metadata, Named, Wire
from bridge.model.devices import (
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    Scalar,
    Slice,
)

PREFIX = "/apis/resource.k8s.io/v1"


class _Device(Named):
    attributes: dict[str, dict[str, object]] = {}  # noqa: RUF012
    taints: tuple[dict[str, object], ...] = ()
    binding_conditions: tuple[str, ...] = ()
    consumes_counters: tuple[object, ...] = ()

    def of(self, driver: str, pool: str) -> Device:
        attributes: dict[str, Scalar] = {"": driver}
        for key, typed in self.attributes.items():
            if isinstance(value := next(iter(typed.values()), None), Scalar):
                attributes[key if "/" in key else f"{driver}/{key}"] = value
        tainted = any(each.get("effect") in ("NoSchedule", "NoExecute") for each in self.taints)
        # Slurm knows nothing of devices that overlap, or that must be attached first.
        usable = not (tainted or self.binding_conditions or self.consumes_counters)
        return Device(driver, pool, self.name, attributes, usable)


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
        devices=tuple(each.of(spec.driver, spec.pool) for each in spec.devices or ()),
    )


class _Selector(Wire):
    expression: str = Field("", validation_alias=AliasPath("cel", "expression"))


class _ClassSpec(Wire):
    selectors: tuple[_Selector, ...] = ()
    config: tuple[dict[str, object], ...] = ()


def device_class(raw: Json) -> DeviceClass:
    meta = Metadata.model_validate(raw["metadata"])
    spec = _ClassSpec.model_validate(raw.get("spec", {}))
    parts = [cel.equalities(each.expression) for each in spec.selectors]
    return DeviceClass(
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        tests=None if None in parts else tuple(test for part in parts for test in part or ()),
        config=spec.config,
    )


class _Exactly(Wire):
    device_class_name: str
    allocation_mode: str = "ExactCount"
    count: int = 1
    selectors: tuple[object, ...] = ()
    admin_access: bool = False
    capacity: object = None


class _Request(Named):
    exactly: _Exactly | None = None


class _ClaimDevices(Wire):
    requests: tuple[_Request, ...] | None = None
    constraints: tuple[object, ...] = ()
    config: tuple[dict[str, object], ...] = ()

    @property
    def unsupported(self) -> tuple[str, ...]:
        exact = [each.exactly for each in self.requests or () if each.exactly]
        present = {
            "firstAvailable": len(exact) < len(self.requests or ()),
            "constraints": self.constraints,
            "selectors": any(each.selectors for each in exact),
            "allocationMode All": any(each.allocation_mode != "ExactCount" for each in exact),
            "adminAccess": any(each.admin_access for each in exact),
            "capacity": any(each.capacity for each in exact),
        }
        return tuple(name for name, value in present.items() if value)


class _Result(Wire):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None


class _Allocation(Wire):
    results: tuple[_Result, ...] = Field((), validation_alias=AliasPath("devices", "results"))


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
    # A device allocated with admin access is still free for others.
    held = (
        Device(each.driver, each.pool, each.device) for each in results if not each.admin_access
    )
    return DeviceClaim(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        owner=owner.uid if owner else "",
        deleting=meta.deletion_timestamp is not None,
        finalizers=meta.finalizers,
        requests=tuple(
            DeviceRequest(each.name, each.exactly.device_class_name, each.exactly.count)
            for each in parsed.spec.requests or ()
            if each.exactly
        ),
        unsupported=parsed.spec.unsupported,
        config=parsed.spec.config,
        devices=tuple(held) if parsed.allocation else None,
        reserved_for=tuple(each.get("uid", "") for each in parsed.users),
    )
