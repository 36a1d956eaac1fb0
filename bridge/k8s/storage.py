"""Reads volumes, their claims and their classes, and tells their controllers what a pod needs."""

from pydantic import AliasPath, Field

from bridge.k8s import decode, selectors, wire
from bridge.k8s.api import MERGE, Api, Json
from bridge.k8s.store import Store
from bridge.model.quantity import parse_amount
from bridge.model.selector import Requirement
from bridge.model.storage import AttachLimits, StorageClass, Volume, VolumeClaim, VolumeSpec

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


class _Spec(wire.Wire):
    """Of a claim or a volume."""

    storage_class_name: str = ""
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    volume_name: str = ""
    resources: wire.Resources = wire.Resources()
    capacity: dict[str, str] = {}  # noqa: RUF012
    selector: wire.LabelSelector = wire.LabelSelector()
    driver: str = Field("", validation_alias=AliasPath("csi", "driver"))
    claim_ref: dict[str, str] | None = None
    affinity: wire.NodeSelector | None = Field(
        None, validation_alias=AliasPath("nodeAffinity", "required")
    )


class _Object(wire.Wire):
    metadata: wire.Metadata
    spec: _Spec
    phase: str = Field("", validation_alias=AliasPath("status", "phase"))

    @property
    def volume_spec(self) -> VolumeSpec:
        spec = self.spec
        size = (spec.capacity or spec.resources.requests).get("storage", "0")
        return VolumeSpec(
            storage_class=self.metadata.annotations.get(_OLD_CLASS, spec.storage_class_name),
            size=parse_amount("storage", size),
            modes=spec.access_modes,
            volume_mode=spec.volume_mode,
            attributes_class=spec.volume_attributes_class_name,
            selector=selectors.of_labels(spec.selector),
        )


def volume_claim(raw: Json) -> VolumeClaim:
    parsed = _Object.model_validate(raw)
    meta, owner = parsed.metadata, decode.controller(parsed.metadata)
    return VolumeClaim(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        owner=owner.uid if owner else "",
        deleting=meta.deletion_timestamp is not None,
        spec=parsed.volume_spec,
        volume=parsed.spec.volume_name,
        bound=parsed.phase == "Bound",
        selected_node=meta.annotations.get(_SELECTED_NODE, ""),
    )


def volume(raw: Json) -> Volume:
    parsed = _Object.model_validate(raw)
    meta, ref = parsed.metadata, parsed.spec.claim_ref
    # A released volume still names its old claim, whose name may be in use again.
    kept = ref is not None and parsed.phase not in ("Released", "Failed")
    return Volume(
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        labels=meta.labels,
        spec=parsed.volume_spec,
        available=parsed.phase == "Available" and not (ref or meta.deletion_timestamp),
        kept_for=f"{ref.get('namespace')}/{ref.get('name')}" if ref and kept else "",
        driver=parsed.spec.driver,
        affinity=selectors.of_nodes(parsed.spec.affinity),
    )


class _Domain(wire.Wire):
    key: str
    values: tuple[str, ...]


class _Topology(wire.Wire):
    match_label_expressions: tuple[_Domain, ...] = ()


class _Class(wire.Wire):
    metadata: wire.Metadata
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_Topology, ...] = ()


def storage_class(raw: Json) -> StorageClass:
    parsed = _Class.model_validate(raw)
    topologies = tuple(
        tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
        for term in parsed.allowed_topologies
    )
    return StorageClass(
        name=parsed.metadata.name,
        uid=parsed.metadata.uid,
        version=parsed.metadata.resource_version,
        waits_for_pod=parsed.volume_binding_mode == "WaitForFirstConsumer",
        provisioner=parsed.provisioner,
        makes_on=() if parsed.provisioner == "kubernetes.io/no-provisioner" else topologies or None,
    )


class _Driver(wire.Named):
    count: int | None = Field(None, validation_alias=AliasPath("allocatable", "count"))


class _CsiNode(wire.Wire):
    metadata: wire.Metadata
    drivers: tuple[_Driver, ...] | None = Field(None, validation_alias=AliasPath("spec", "drivers"))


def attach_limits(raw: Json) -> AttachLimits:
    parsed = _CsiNode.model_validate(raw)
    meta, drivers = parsed.metadata, parsed.drivers or ()
    limits = {each.name: each.count for each in drivers if each.count is not None}
    return AttachLimits(
        name=meta.name, uid=meta.uid, version=meta.resource_version, by_driver=limits
    )


async def provision(api: Api, claims: Store[VolumeClaim], claim: VolumeClaim, node: str) -> None:
    path = f"/api/v1/namespaces/{claim.namespace}/persistentvolumeclaims/{claim.name}"
    metadata = {**wire.as_seen(claim), "annotations": {_SELECTED_NODE: node}}
    claims.advance(
        volume_claim(await api.call("PATCH", path, {"metadata": metadata}, content_type=MERGE))
    )


async def prebind(api: Api, volumes: Store[Volume], chosen: Volume, claim: VolumeClaim) -> None:
    """The volume controller does the rest of the binding."""
    ref = {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}
    mark = {"pv.kubernetes.io/bound-by-controller": "yes"}
    patch = {
        "metadata": {**wire.as_seen(chosen), "annotations": mark},
        "spec": {"claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **ref}},
    }
    path = f"/api/v1/persistentvolumes/{chosen.name}"
    volumes.advance(volume(await api.call("PATCH", path, patch, content_type=MERGE)))
