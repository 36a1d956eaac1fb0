"""Writes a gang's progress into its PodGroup's status, with the phases of each API."""

import time
from collections.abc import Mapping

from bridge.k8s.api import MERGE, Api, Json
from bridge.k8s.discovery import Resource
from bridge.model import workload
from bridge.model.text import timestamp
from bridge.model.workload import Parent, Progress, Ref

_PLUGINS_PHASES = {
    "waiting": "Pending", "queued": "Scheduling", "bound": "Scheduling", "running": "Running",
    "succeeded": "Finished", "failed": "Failed",
}  # fmt: skip
_VOLCANO_PHASES = {
    "waiting": "Pending", "queued": "Inqueue", "bound": "Running", "running": "Running",
    "succeeded": "Completed", "failed": "Completed",
}  # fmt: skip


def _conditions(status: Mapping[str, object]) -> list[Json]:
    found = status.get("conditions")
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _native(ref: Ref, progress: Progress, status: Mapping[str, object], prefix: str) -> Json:
    # From v1alpha3 the condition has a new name, and once true it stays so.
    latches = not prefix.endswith("/v1alpha2")
    kind = f"{ref.kind.name}InitiallyScheduled" if latches else "PodGroupScheduled"
    others = [each for each in _conditions(status) if each.get("type") != kind]
    before = next((each for each in _conditions(status) if each.get("type") == kind), {})
    if progress.phase in ("waiting", "queued"):
        if latches and before.get("status") == "True":
            return {}
        after = {"status": "False", "reason": "Unschedulable", "message": progress.message}
    else:
        after = {"status": "True", "reason": "Scheduled", "message": "The gang has been placed."}
    if after.items() <= before.items():
        return {}
    same = before.get("status") == after["status"]
    since = before.get("lastTransitionTime") if same else timestamp(time.time())
    return {"conditions": [*others, {"type": kind, **after, "lastTransitionTime": since}]}


def changes(ref: Ref, resource: Resource, group: Parent, progress: Progress) -> Json:
    """The fields of the status that do not show this progress yet."""
    if ref.kind in (workload.NATIVE_POD_GROUP, workload.COMPOSITE_POD_GROUP):
        return _native(ref, progress, group.status, resource.prefix)
    phases = _VOLCANO_PHASES if ref.kind == workload.VOLCANO_POD_GROUP else _PLUGINS_PHASES
    wanted = {
        "phase": phases[progress.phase],
        "running": progress.running,
        "succeeded": progress.succeeded,
        "failed": progress.failed,
    }
    return wanted if any(group.status.get(key, 0) != wanted[key] for key in wanted) else {}


async def report(api: Api, ref: Ref, resource: Resource, group: Parent, status: Json) -> None:
    await api.call(
        "PATCH",
        resource.path(ref) + ("/status" if resource.has_status else ""),
        {"metadata": {"uid": group.uid}, "status": status},
        content_type=MERGE,
    )
