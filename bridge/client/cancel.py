"""Cancels a Job or pod by deleting it. The bridge releases its Slurm job once the pods stop."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bridge.batch.objects import slug
from bridge.client.access import Access
from bridge.client.dependencies import record_result
from bridge.client.job_ids import JobId, NoSuchNameError, by_name_or_id, pods_of_job
from bridge.client.lookup import list_objects, our_pods
from bridge.client.pod_clusters import StrayRecords, clusters_of, is_covered, job_refs
from bridge.client.pool_members import parse_pool, pods_of_pool
from bridge.client.submit import delete
from bridge.client.terms import job_name
from bridge.formats import names
from bridge.formats.group_keys import pool_name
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
    pool: str | None = None  # set if it was chosen as one of all in a pool, or in a pool's job
    jobs: tuple[str, ...] = ()  # set if it waits in several clusters


def _job(raw: Json) -> CancelTarget:
    meta = raw["metadata"]
    return CancelTarget("Job", meta["namespace"], meta["name"], meta["uid"])


def _with_jobs(target: CancelTarget, pods: Sequence[Pod]) -> CancelTarget:
    own = (p for p in pods if target.uid in (p.uid, p.controller and p.controller.uid))
    each = ([ref for ref in job_refs(pod) if ref.stage != "returned"] for pod in own)
    jobs = (
        job_name(ref.cluster, ref.job_id, ref.backend)
        for refs in each
        if len(refs) > 1
        for ref in refs
    )
    return replace(target, jobs=(*dict.fromkeys(jobs),))


def _pod(pod: Pod, *, replaced: bool = True) -> CancelTarget:
    owner = str(pod.controller) if pod.controller and replaced else None
    return CancelTarget("Pod", pod.namespace, pod.name, pod.uid, owner)


async def _submitted_jobs(access: Access, pods: Sequence[Pod]) -> dict[str, Json]:
    """By UID, the Jobs that `submit` has made, if any may own one of these pods."""
    if not any(pod.controller and pod.controller.kind == JOB for pod in pods):
        return {}
    path = access.path("jobs", pods[0].namespace, _BATCH)
    jobs = await list_objects(access, path, labelSelector=names.SUBMITTED_LABEL)
    return {job["metadata"]["uid"]: job for job in jobs}


async def _targets(access: Access, pods: Sequence[Pod], *, arrays: bool) -> list[CancelTarget]:
    """A submitted script's Job stands for its pods, but an array's only with `arrays`."""
    submitted = await _submitted_jobs(access, pods)

    def target(pod: Pod) -> CancelTarget:
        if (job := submitted.get(pod.controller.uid if pod.controller else "")) is None:
            return _pod(pod)
        is_array = job["spec"].get("completions", 1) > 1 and not _is_gang(job)
        return _pod(pod, replaced=False) if is_array and not arrays else _job(job)

    return [_with_jobs(each, pods) for each in dict.fromkeys(map(target, pods))]


async def _by_job_id(access: Access, job_id: JobId) -> list[CancelTarget]:
    """As with scancel, the id of an array task cancels only that task."""
    pods = [*map(decode.pod, await pods_of_job(access, job_id))]
    if not (live := [pod for pod in pods if not pod.stopped]):
        backend = next((pod.job_ref.backend for pod in pods if pod.job_ref), "")
        raise BridgeError(f"The pods of {job_id.title(backend)} have already ended.")
    pool = pool_name(live[0].job_ref.gang) if live[0].job_ref else None
    if pool is None and any(pod.controller != live[0].controller for pod in live):
        return [_with_jobs(_pod(pod), [pod]) for pod in live]
    return [replace(each, pool=pool) for each in await _targets(access, live, arrays=False)]


async def _by_pool(access: Access, pool: str) -> list[CancelTarget]:
    """Waiting pods go first, or they would start in the room that the others leave."""
    if not (live := [pod for pod, _ in await pods_of_pool(access, pool) if not pod.stopped]):
        raise BridgeError(f"The pods of the pool {pool} have already ended.")
    live = [pod for pod in await StrayRecords(access).corrected(live) if is_covered(access, pod)]
    if not live:
        raise BridgeError(f"The pool {pool} has no pod{access.cluster_scope}.")
    live.sort(key=lambda pod: pod.node is not None)
    found = await _targets(access, live, arrays=not access.target.clusters)
    return [replace(each, pool=pool) for each in found]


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
    if not found:
        pods = (pod for pod in await our_pods(access) if pod.name == name.lower())
        found = [_with_jobs(_pod(pod), [pod]) for pod in pods]
    if same_job_name and not found:
        full = _job(same_job_name[-1]).name
        raise BridgeError(f"The Job {full} has already ended. `cancel {full}` deletes it.")
    if not found:
        raise NoSuchNameError(
            f"The bridge has no Job or pod called {quoted(name)} in {access.scope}."
        )
    if len(namespaces := sorted({each.namespace for each in found})) > 1:
        raise BridgeError(
            f"{quoted(name)} is in {' and '.join(namespaces[:5])}; choose one with -n."
        )
    return found


async def _only_covered(access: Access, found: Sequence[CancelTarget]) -> list[CancelTarget]:
    """A Job cannot be deleted in part, so --cluster must cover all of its pods that have begun."""
    pods = await StrayRecords(access).corrected(await our_pods(access, found[0].namespace))
    covered = []
    for target in found:
        own = [p for p in pods if target.uid in (p.uid, p.controller and p.controller.uid)]
        own = [pod for pod in own if not pod.done] or own
        outside = [pod for pod in own if not is_covered(access, pod)]
        if len(outside) == len(own):
            continue
        if stray := next((pod for pod in outside if pod.job_ref), None):
            raise BridgeError(
                f"The Job {target.name} also has pods in "
                f"{' and '.join(clusters_of([stray])) or 'another cluster'}. "
                "Leave out --cluster to cancel all of it, or name its pods."
            )
        covered.append(_with_jobs(target, own))
    if not covered:
        raise BridgeError(
            f"The {found[0].kind} {found[0].name} neither runs nor waits{access.cluster_scope}."
        )
    return covered


async def cancel(access: Access, what: str) -> list[CancelTarget]:
    """`what` is a name, a job's id, or `pool/NAME`."""

    async def by_name() -> list[CancelTarget]:
        named = await _by_name(access, what.strip())
        return await _only_covered(access, named) if access.target.clusters else named

    if pool := parse_pool(what):
        found = await _by_pool(access, pool)
    else:
        found = await by_name_or_id(access, what, by_name, lambda job: _by_job_id(access, job))
    for each in found:
        prefix = _BATCH if each.kind == "Job" else "/api/v1"
        path = access.path(f"{each.kind.lower()}s/{each.name}", each.namespace, prefix)
        if each.kind == "Job":
            await record_result(access, each.namespace, each.uid)
        with contextlib.suppress(NotFoundError):
            await delete(access, path, each.uid)
    return found
