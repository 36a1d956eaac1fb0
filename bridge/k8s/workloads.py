"""Finds the workloads whose pods ask for a scheduler."""

from collections.abc import Collection, Iterable

from bridge.k8s import decode
from bridge.k8s.api import Api, Json, KubeError
from bridge.k8s.wire import Metadata
from bridge.model.pod import Pod
from bridge.model.workload import POD, Kind, Ref

_KINDS = (
    *(Kind("apps", name) for name in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
    *(Kind("batch", name) for name in ("CronJob", "Job")),
    Kind("", "ReplicationController"),
)


def _scheduler(raw: Json) -> str | None:
    """None if it will create no more pods."""
    conditions = raw.get("status", {}).get("conditions") or ()
    if any(
        each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions
    ):
        return None
    template = raw["spec"].get("jobTemplate", raw)["spec"].get("template") or {}
    return str(template.get("spec", {}).get("schedulerName"))


async def asking_for(
    api: Api, schedulers: Collection[str], waiting: Iterable[Pod]
) -> tuple[set[Ref], dict[Kind, KubeError]]:
    """The objects to edit or delete, and the kinds that could not be listed.

    An operator's object is known by the pod, or the Job, that it has made.
    """
    found = {pod.controller or Ref(POD, pod.namespace, pod.name, pod.uid) for pod in waiting}
    owners: dict[Ref, Ref | None] = {}
    errors = {}
    for kind in _KINDS:
        api_path = f"/apis/{kind.group}" if kind.group else "/api"
        try:
            async for page in api.pages(f"{api_path}/v1/{kind.name.lower()}s", {}):
                for raw in page["items"]:
                    meta = Metadata.model_validate(raw["metadata"])
                    ref = Ref(kind, meta.namespace, meta.name, meta.uid)
                    owners[ref] = decode.controller(meta)
                    # A Deployment keeps the ReplicaSets of its old revisions.
                    retired = owners[ref] and raw["spec"].get("replicas") == 0
                    if _scheduler(raw) in schedulers and not retired:
                        found.add(ref)
        except KubeError as error:
            errors[kind] = error
    return {owners.get(ref) or ref for ref in found}, errors
