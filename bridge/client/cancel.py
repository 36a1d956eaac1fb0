"""Cancels a Job or pod by deleting it. The bridge releases its Slurm job once the pods stop."""

import contextlib
from dataclasses import dataclass

from bridge.batch.objects import slug
from bridge.client.access import Access
from bridge.client.lookup import list_objects, our_pods, parse_job_id, pods_of_job
from bridge.client.submit import delete
from bridge.formats import names
from bridge.k8s import decode
from bridge.k8s.api import Json, NotFoundError
from bridge.model.errors import BridgeError
from bridge.model.pod import Pod
from bridge.model.text import quoted
from bridge.model.workload import JOB
from bridge.workloads.annotations import KEYS

_BATCH = "/apis/batch/v1"


@dataclass(frozen=True)
class CancelTarget:
    kind: str
    namespace: str
    name: str
    uid: str
    replaced_by: str | None = None  # an owner that may create a replacement


def _job(raw: Json) -> CancelTarget:
    meta = raw["metadata"]
    return CancelTarget("Job", meta["namespace"], meta["name"], meta["uid"])


def _pod(pod: Pod, *, replaced: bool = True) -> CancelTarget:
    owner = str(pod.controller) if pod.controller and replaced else None
    return CancelTarget("Pod", pod.namespace, pod.name, pod.uid, owner)


async def _by_job_id(access: Access, job_id: int) -> list[CancelTarget]:
    """As with scancel, the id of an array task cancels only that task."""
    pods = [*map(decode.pod, await pods_of_job(access, job_id))]
    if not (live := [pod for pod in pods if not pod.stopped]):
        raise BridgeError(f"The pods of Slurm job {job_id} have already ended.")
    owner = live[0].controller
    if owner is None or owner.kind != JOB or any(pod.controller != owner for pod in live):
        return [*map(_pod, live)]
    path = access.path("jobs", owner.namespace, _BATCH)
    for job in await list_objects(access, path, labelSelector=names.SUBMITTED_LABEL):
        if job["metadata"]["uid"] == owner.uid:
            is_array = job["spec"].get("completions", 1) > 1 and not _is_gang(job)
            return [_pod(pod, replaced=False) for pod in live] if is_array else [_job(job)]
    return [*map(_pod, live)]


def _is_gang(job: Json) -> bool:
    return KEYS["gang"] in job["metadata"].get("annotations", {})


def _has_ended(job: Json) -> bool:
    conditions = job.get("status", {}).get("conditions", ())
    return any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)


async def _by_name(access: Access, name: str) -> list[CancelTarget]:
    """Looks for a Job of that name, then for Jobs with that sbatch job name, then for a pod."""
    jobs = await list_objects(access, access.path("jobs", prefix=_BATCH))
    named = [
        job
        for job in jobs
        if job["metadata"]["name"] == name.lower()
        and (
            job["spec"]["template"]["spec"].get("schedulerName") in access.policy.scheduler_names
            or names.SUBMITTED_LABEL in job["metadata"].get("labels", {})
        )
    ]
    same_job_name = [
        job
        for job in jobs
        if job["metadata"].get("labels", {}).get(names.SUBMITTED_LABEL) == slug(name)
        and job["metadata"].get("annotations", {}).get(KEYS["job-name"]) == name
    ]
    live = [job for job in named if not _has_ended(job)]
    found = [*map(_job, live or [job for job in same_job_name if not _has_ended(job)] or named)]
    found = found or [_pod(pod) for pod in await our_pods(access) if pod.name == name.lower()]
    if same_job_name and not found:
        full = _job(same_job_name[-1]).name
        raise BridgeError(f"The Job {full} has already ended. `cancel {full}` deletes it.")
    if not found:
        raise BridgeError(f"The bridge has no Job or pod called {quoted(name)} in {access.scope}.")
    if len(namespaces := sorted({each.namespace for each in found})) > 1:
        raise BridgeError(
            f"{quoted(name)} is in {' and '.join(namespaces[:5])}; choose one with -n."
        )
    return found


async def cancel(access: Access, what: str) -> list[CancelTarget]:
    """`what` is a name, or a Slurm job's id."""
    job_id = parse_job_id(what)
    found = await (_by_name(access, what.strip()) if job_id is None else _by_job_id(access, job_id))
    for each in found:
        prefix = _BATCH if each.kind == "Job" else "/api/v1"
        path = access.path(f"{each.kind.lower()}s/{each.name}", each.namespace, prefix)
        with contextlib.suppress(NotFoundError):
            await delete(access, path, each.uid)
    return found
