"""Finds the jobs that a --dependency names, and tells dependent Jobs of a deletion."""

import contextlib
from collections.abc import Mapping

from bridge.batch.plan import Plan
from bridge.client.access import Access
from bridge.client.job_ids import JobId, pods_with_job_id
from bridge.client.lookup import list_objects
from bridge.formats.dependency_record import Condition, Record
from bridge.k8s import batch_jobs, decode
from bridge.k8s.api import ConflictError, KubeError
from bridge.k8s.batch_jobs import BatchJob
from bridge.model.errors import ConfigError, InputError
from bridge.model.text import suggestion

_TRIES = 3


async def _jobs_in(access: Access, namespace: str) -> dict[str, BatchJob]:
    found = {}
    for raw in await list_objects(access, access.path("jobs", namespace, batch_jobs.PREFIX)):
        with contextlib.suppress(ValueError):
            found[raw["metadata"]["name"]] = batch_jobs.batch_job(raw)
    return found


def _on_job(condition: Condition, job: BatchJob, task: int | None) -> Condition:
    if task is not None and task not in job.tasks:
        raise ValueError(f"the Job {job.name} has no array task {task}")
    return Condition(
        kind=condition.kind, name=job.name, uid=job.uid, task=task, minutes=condition.minutes
    )


async def _on_native_job(access: Access, condition: Condition) -> Condition:
    """Slurm is asked only if this user can reach it. If not, the pods tell of a wrong id."""
    names_cluster = condition.cluster or len(access.target.clusters) != 1
    cluster = condition.cluster if names_cluster else access.target.clusters[0]
    own = access.clusters.get(cluster) if cluster and access.policy.clusters else access
    if own is access and len(known := [*access.clusters]) > 1:
        raise ValueError(f"an id needs its cluster here, as in {known[0]}/{condition.job_id}")
    if own is None and cluster not in access.policy.clusters:
        raise ValueError(f"the settings have no cluster {cluster}")
    if own and own.backend == "flux":
        raise ValueError("it is no job of a pod here, and the bridge cannot follow Flux's own jobs")
    if own and own.queries:
        listing = await own.queries.listing(condition.job_id)
        if listing and listing.namespace:
            raise ValueError("it stands for pods that no Job here has; name a Job instead")
        if listing is None and condition.kind in ("afterok", "afternotok", "aftercorr"):
            raise ValueError("Slurm has no such job, or has forgotten it")
    return condition.model_copy(update={"cluster": cluster})


async def _resolved(
    access: Access, condition: Condition, namespace: str, jobs: Mapping[str, BatchJob]
) -> Condition:
    """A placeholder's id stands for the Job, or the array's task, whose pods it holds."""
    if condition.kind == "singleton":
        return condition
    if name := condition.name:
        if name not in jobs:
            raise ValueError(f"the namespace {namespace} has no such Job{suggestion(name, jobs)}")
        return _on_job(condition, jobs[name], condition.task)
    job_id = JobId(condition.job_id, condition.cluster or None)
    if not (pods := await pods_with_job_id(access, job_id, namespace)):
        return await _on_native_job(access, condition)
    owners = {ref and ref.uid for ref in (decode.pod(raw).controller for raw in pods)}
    if (job := next((each for each in jobs.values() if {each.uid} == owners), None)) is None:
        raise ValueError("its pods do not belong to one Job, so nothing will hold their result")
    own_task = job.task_of(decode.pod(pods[0]))
    return _on_job(condition, job, own_task if condition.task is None else condition.task)


async def record_of(access: Access, plan: Plan, namespace: str) -> Record | None:
    """None if the job need not wait. Raises InputError."""
    dependency, conditions = plan.dependency, list[Condition]()
    if not (dependency.conditions or plan.begin):
        return None
    try:
        jobs = await _jobs_in(access, namespace)
    except ConfigError:  # a dry run needs no cluster, unless it names a job
        if any(each.kind != "singleton" for each in dependency.conditions):
            raise
        jobs = {}
    for each in dependency.conditions:
        try:
            conditions.append(await _resolved(access, each, namespace, jobs))
        except ValueError as error:
            where = f"{dependency.location}: --dependency names {each.job}"
            raise InputError(f"{where}, but {error}.") from None
    records = (job.record for job in jobs.values() if job.job_name == plan.annotations["job-name"])
    return Record(
        v=1,
        begin=plan.begin,
        conditions=(*conditions,),
        any_of=dependency.any_of,
        cancels=plan.cancels_if_never_met,
        sequence=1 + max((r.sequence for r in records if isinstance(r, Record)), default=0),
    )


async def _record_result(access: Access, namespace: str, uid: str) -> None:
    jobs = [*(await _jobs_in(access, namespace)).values()]
    results = {job.uid: job.progress.result for job in jobs if job.uid == uid}
    for job in jobs:
        if isinstance(record := job.record, Record) and not job.state.has_ended:
            is_open = (
                c.uid == uid for at, c in enumerate(record.conditions) if at not in record.met
            )
            if any(is_open) and not results.items() <= record.results.items():
                updated = record.model_copy(update={"results": record.results | results})
                await batch_jobs.write_record(access.api, job, updated)


async def record_result(access: Access, namespace: str, uid: str) -> None:
    """Call it before deleting a Job, since the bridge may be down and never see how far it got."""
    for _ in range(_TRIES):
        try:
            return await _record_result(access, namespace, uid)
        except ConflictError:
            continue
        except (KubeError, ValueError):  # the deletion matters more
            break
    return None
