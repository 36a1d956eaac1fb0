"""What the commands ask Slurm about everyone's jobs. PrivateData limits what a user is shown."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from bridge.model.errors import InputError
from bridge.model.native_job import JobOutput, NativeJob, Which
from bridge.slurmrest.api import replies, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.jobs import native_mapping
from bridge.slurmrest.jobs.native_mapping import Job, Record, own_id

_READS_AT_ONCE = 4
_LIST_IS_CHEAPER = 0.3  # the share of all jobs from which one list costs less than a read of each


async def _every_record(slurm: Connection) -> list[Record]:
    found = []

    def take(job: Job) -> None:
        found.append(native_mapping.record_of(job, slurm.cluster))

    await slurm.get("jobs/", replies.each_job_as(Job, take), timeout_factor=10)
    return found


async def _some_records(slurm: Connection, ids: Iterable[int]) -> list[Record]:
    found, queue = dict[int, Record](), iter(ids)

    async def work() -> None:
        for job_id in (each for each in queue if each not in found):
            for job in await native_mapping.fetch(slurm, job_id):
                found[job.job_id] = native_mapping.record_of(job, slurm.cluster)

    await asyncio.gather(*(work() for _ in range(_READS_AT_ONCE)))
    return [*found.values()]


async def all_jobs(slurm: Connection, which: Which) -> list[NativeJob]:
    states = (await slurm.call("GET", "jobs/state/", wire.JobStates)).by_name
    holding = (n for n, state in states.items() if {"RUNNING", "SUSPENDED"} & {*state})
    running = sorted({*filter(None, map(own_id, holding))})
    if which == "running" and len(running) < _LIST_IS_CHEAPER * len(states):
        records = await _some_records(slurm, running)
    else:
        records = await _every_record(slurm)
    wholes, counts = defaultdict(list), native_mapping.task_counts(states)
    for record in (each for each in records if each.job.hosts or which != "running"):
        wholes[record.job.id].append(record)
    jobs = (native_mapping.combined(each, counts) for each in wholes.values())
    return [job for job in jobs if job.live or which == "all"]


async def native_output(slurm: Connection, job_id: int, task: int | None) -> JobOutput | None:
    found = await native_mapping.fetch(slurm, job_id)
    if not found or any(job.for_pods for job in found):
        return None
    if found[0].array_job_id.value != job_id:
        own = (job.output() for job in found if job.job_id == job_id and task is None)
        return next(own, None)
    tasks = {job.array_task_id.value: job for job in found}
    example = min((each for each in tasks if each is not None), default="TASK")
    if task is None:
        raise InputError(f"Slurm job {job_id} is an array. Name a task, as in {job_id}_{example}.")
    if task in tasks:
        return tasks[task].output()
    listed = await slurm.call("GET", f"jobs/state/?job_id={job_id}", wire.JobStates)
    if not any(name == f"{job_id}_{task}" or "[" in name for name in listed.by_name):
        raise InputError(f"The array {job_id} has no task {task}, or Slurm has forgotten it.")
    return tasks[None].output() if None in tasks else None
