"""Changes a running job's time limit."""

from bridge.model.job import Job
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import ALREADY_DONE, JOB_FINISHED, NO_SUCH_JOB, SlurmRefusedError
from bridge.slurmrest.tracking.tracker import Tracker


async def set_time_limit(slurm: Connection, tracker: Tracker, job: Job, minutes: int) -> None:
    """Only an administrator may raise a limit, and Slurm then checks none of its own."""
    current = await tracker.reread(job)  # an update takes no sluid, and the id may be another's now
    if current is None or not current.live:
        return
    body = {"time_limit": {"set": True, "infinite": minutes == 0, "number": minutes}}
    try:
        for job_id in job.components or (job.id,):
            await slurm.call("POST", "job/", wire.Updated, item=job_id, body=body)
    except SlurmRefusedError as error:
        if error.code not in (JOB_FINISHED, ALREADY_DONE, NO_SUCH_JOB):
            raise
    await tracker.read(job.id)
