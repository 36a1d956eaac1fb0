"""Finds the fields of a manifest that Kubernetes does not have, with no cluster to ask."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from bridge.k8s.api import Json
from bridge.k8s.client_library import fields_of

_BUILT_IN = {"v1", "apps/v1", "batch/v1"}
_ITEMS = re.compile(r"list\[(.*)\]")
# Kubernetes 1.35 has these, and the library's version no longer does.
_RETIRED = {"V1PodSpec": ("workloadRef",)}
_RESOURCES = ("cpu", "memory", "ephemeral-storage")
# A field of one of these is often indented to the wrong level.
_LEVELS = {
    "V1PodSpec": "a pod's spec", "V1Container": "a container", "V1ObjectMeta": "metadata",
    "V1ResourceRequirements": "a container's resources", "V1JobSpec": "a Job's spec",
    "V1Affinity": "a pod's affinity",
}  # fmt: skip
# scheduler-plugins' and Volcano's.
_POD_GROUP_SPEC = (
    "minMember", "minResources", "minTaskMember", "networkTopology", "priorityClassName", "queue",
    "scheduleTimeoutSeconds", "subGroupPolicy",
)  # fmt: skip


@dataclass(frozen=True)
class UnknownField:
    parent: str  # its path, with a dot at the end
    name: str
    known: Collection[str]  # the fields that could stand there
    is_resource: bool = False

    @property
    def belongs_in(self) -> str | None:
        return next(
            (text for model, text in _LEVELS.items() if self.name in fields_of(model)), None
        )


def _in_resources(amounts: object, path: str) -> Iterator[UnknownField]:
    for name in amounts if isinstance(amounts, dict) else ():
        if name not in _RESOURCES and "/" not in name and not name.startswith("hugepages-"):
            yield UnknownField(path, name, _RESOURCES, is_resource=True)


def _in_model(value: object, model: str, path: str) -> Iterator[UnknownField]:
    """A value of the wrong type is for its decoder to report."""
    if items := _ITEMS.fullmatch(model):
        pairs = enumerate(value) if isinstance(value, list) else ()
        for at, each in pairs:
            yield from _in_model(each, items[1], f"{path[:-1]}[{at}].")
    elif isinstance(value, dict) and (fields := fields_of(model)):
        for name, each in value.items():
            if model == "V1ResourceRequirements" and name in ("requests", "limits"):
                yield from _in_resources(each, f"{path}{name}.")
            elif name in fields:
                yield from _in_model(each, fields[name], f"{path}{name}.")
            elif name not in _RETIRED.get(model, ()):
                yield UnknownField(path, name, fields)


def unknown_fields(raw: Json) -> Iterator[UnknownField]:
    """Of a custom kind, only the parts that `explain` reads."""
    if raw["apiVersion"] in _BUILT_IN and fields_of(model := f"V1{raw['kind']}"):
        yield from _in_model({**raw, "status": None} if "status" in raw else raw, model, "")
        return
    yield from _in_model(raw["metadata"], "V1ObjectMeta", "metadata.")
    if not isinstance(spec := raw.get("spec"), dict):
        return
    template = spec.get("template")
    if isinstance(template, dict) and isinstance(template.get("spec"), dict):
        model = "V1PodTemplateSpec" if "containers" in template["spec"] else ""
        yield from _in_model(template, model, "spec.template.")
    if raw["kind"] == "PodGroup" and not raw["apiVersion"].startswith("scheduling.k8s.io/"):
        yield from (
            UnknownField("spec.", k, _POD_GROUP_SPEC) for k in spec if k not in _POD_GROUP_SPEC
        )
