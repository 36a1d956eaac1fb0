"""Changes a pending job in place."""

from dataclasses import replace

import structlog

from bridge.model.allocator import Amended
from bridge.model.errors import RefusedError
from bridge.model.job import Job, Request
from bridge.slurmrest import jobs, wire
from bridge.slurmrest.comment import Owner
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.tracker import NO_SUCH_JOB, Tracker

log = structlog.get_logger()

_ALREADY_DONE = 2021
_NO_LONGER_PENDING = 2073


async def amend(
    slurm: Connection, tracker: Tracker, owner: Owner, job: Job, request: Request
) -> Amended:
    changes = jobs.amendments(job.claim.terms, request)
    if changes is None:
        return "impossible"
    outcome: Amended = "done"
    comment = owner.write(replace(job.claim, terms=request.terms))
    try:
        # An update reaches one component. The leader's comment is the record, so it goes last.
        for job_id, fields in [*zip(job.components or (job.id,), changes, strict=False)][::-1]:
            body = {**fields, "admin_comment": comment}
            await slurm.call("POST", "job/", wire.Updated, item=job_id, body=body)
    except RefusedError as error:
        # A refused update may be half applied, and one that names a deleted node loses all
        # of its exclusions.
        if error.code not in (_NO_LONGER_PENDING, _ALREADY_DONE, NO_SUCH_JOB):
            log.info("Slurm refused an update", job=job.id, error=str(error))
            return "impossible"
        outcome = "too late"
    await tracker.read(job.id)
    return outcome
