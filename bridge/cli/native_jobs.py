"""The tables of native jobs, which `queue` and `explain` print."""

import time
from collections.abc import Sequence

import click

from bridge.cli.output import note, show_table
from bridge.client.terms import job_name, shared_terms
from bridge.model.native_job import NativeJob

_MAX_HOLDERS = 10
_DAY = 86400


def _id(job: NativeJob) -> str:
    return job_name(job.cluster, job.id, job.backend) + "_*" * bool(job.tasks)


def _state(job: NativeJob) -> str:
    result = f"signal {job.signal}" if job.signal else job.exit_code
    return f"{job.state} ({result})" if result else job.state


def _where(job: NativeJob) -> str:
    where = f"({job.reason or 'None'})" if job.is_pending else job.nodes
    return "; ".join(filter(None, (where, job.task_summary)))


def show_native_jobs(jobs: Sequence[NativeJob], *, below_a_table: bool) -> None:
    if not jobs:
        note("There is no native job that you may see.")
        return
    click.echo("\n" * below_a_table, nl=False)
    partition = shared_terms(job.backend for job in jobs).partition.upper()
    headers = ("NATIVE JOB", partition, "NAME", "USER", "STATE", "GPUS", "NODES(REASON)")
    rows = [
        (_id(j), j.partition, j.name, j.user, _state(j), j.gpus or None, _where(j)) for j in jobs
    ]
    show_table(headers, rows, wrap=any(job.tasks for job in jobs))


def _until(job: NativeJob) -> str | None:
    if job.end_time is None:
        return None
    left = job.end_time - time.time()
    return time.strftime("%H:%M" if left < _DAY else "%b %d", time.localtime(job.end_time))


def show_holders(jobs: Sequence[NativeJob]) -> None:
    click.echo("These jobs hold nodes that it could use:")
    rows = [
        (_id(job), job.name, job.user, job.nodes, job.cpus, job.gpus or None, _until(job))
        for job in jobs[:_MAX_HOLDERS]
    ]
    show_table(("JOB", "NAME", "USER", "NODES", "CPUS", "GPUS", "UNTIL"), rows)
    if more := len(jobs) - len(rows):
        click.echo(f"{more} more will end no sooner; -o json lists them all.")
