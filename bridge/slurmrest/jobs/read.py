"""Reads one job, whoever owns it."""

from bridge.model.errors import OutcomeUnknownError
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import NO_SUCH_JOB, SlurmRefusedError


async def fetch_job(slurm: Connection, job_id: int) -> list[wire.Job]:
    """The job with its components or its array's tasks. Empty if Slurm says that there is none."""
    try:
        found = (await slurm.call("GET", "job/", wire.Jobs, item=job_id)).jobs
    except SlurmRefusedError as error:
        if error.code != NO_SUCH_JOB:
            raise
        return []
    if not any(job_id in (j.job_id, j.leader, j.array_job_id.value) for j in found):
        raise OutcomeUnknownError(f"slurmrestd sent an empty reply for job {job_id}")
    return found
