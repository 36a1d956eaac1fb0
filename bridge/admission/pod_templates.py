"""Finds the pod templates in a workload, as the API server sends it."""

from collections.abc import Iterator
from typing import Any

from bridge.k8s.api import Json
from bridge.model.workload import KUBEFLOW_JOBS

# By API group. Their operators copy a template's annotations to what they create from it.
OPERATOR_KINDS = {
    "jobset.x-k8s.io": ("JobSet",),
    "leaderworkerset.x-k8s.io": ("LeaderWorkerSet",),
    "kubeflow.org": KUBEFLOW_JOBS,
}

Path = tuple[str | int, ...]


def is_operator_kind(kind: str) -> bool:
    return any(kind in each for each in OPERATOR_KINDS.values())


def at(raw: Json, *path: str | int) -> Json:
    """Empty if no mapping is there. An operator's object has not been validated yet."""
    found: Any = raw
    for key in path:
        try:
            found = found[key]
        except (LookupError, TypeError):
            return {}
    return found if isinstance(found, dict) else {}


def mappings(part: object, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    """All at any depth, each before those that it holds."""
    if isinstance(part, dict):
        yield path, part
        for key, each in part.items():
            yield from mappings(each, (*path, key))
    elif isinstance(part, list):
        for index, each in enumerate(part):
            yield from mappings(each, (*path, index))


def template_paths(raw: Json) -> list[Path]:
    """A pod is its own template."""
    if raw["kind"] == "Pod":
        return [()]
    if is_operator_kind(raw["kind"]):
        return [path for path, each in mappings(raw) if "containers" in at(each, "spec")]
    job = ("spec", "jobTemplate") if raw["kind"] == "CronJob" else ()
    path = (*job, "spec", "template")
    return [path] if at(raw, *path) else []  # the API server will refuse one that has none


def pointer(*path: str | int) -> str:
    """For a JSON Patch."""
    return "".join(f"/{str(key).replace('~', '~0').replace('/', '~1')}" for key in path)
