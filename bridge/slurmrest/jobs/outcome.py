"""Puts the pods' outcome in a job's `admin_comment`, which slurmdbd stores when the job ends."""

import asyncio

import structlog

from bridge.model.errors import BackendError
from bridge.model.job import Job
from bridge.model.outcome import Outcome
from bridge.model.ownership import Owner
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.tracking.tracker import Tracker

log = structlog.get_logger()

_SECONDS = 3  # for which the job's release may wait


async def write_outcome(
    slurm: Connection, tracker: Tracker, owner: Owner, job: Job, outcome: Outcome
) -> None:
    """It raises nothing, since the release must follow. By a reused id it would take a job over."""
    if slurm.is_throttled():
        return
    body: dict[str, object] = {"admin_comment": owner.write(job.meta, outcome)}
    try:
        async with asyncio.timeout(_SECONDS):
            if job.sluid and slurm.can.writes_by_sluid:
                body["step_id"] = {"sluid": job.sluid}  # slurmrestd drops the one in the path
                await slurm.call("POST", "job/", wire.Updated, item=job.sluid, body=body)
            elif await tracker.reread(job):
                await slurm.call("POST", "job/", wire.Updated, item=job.id, body=body)
    except (BackendError, TimeoutError) as error:
        cause = str(error) or f"no answer in {_SECONDS} s"
        log.info("cannot put an outcome in a job's admin_comment", job=job.id, error=cause)
