"""Changes a running job's time limit."""

import math

from bridge.model.errors import MaintenanceError, NotSentError
from bridge.model.job import Job
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import ALREADY_DONE, JOB_FINISHED, NO_SUCH_JOB, SlurmRefusedError
from bridge.slurmrest.nodes.maintenance import read_maintenance
from bridge.slurmrest.tracking.tracker import Tracker


async def _check_maintenance(slurm: Connection, job: Job, end: float) -> None:
    """Reads afresh, since the nodes' own list may be 30 seconds old, or older after errors."""
    planned, own = await read_maintenance(slurm), str(job.meta.spec.get("reservation", ""))
    for node in job.shares:
        if (due := planned.get(node)) and due.start < end and due.name not in own.split(","):
            raise MaintenanceError(f"the node {node} has the maintenance reservation {due}")


async def set_time_limit(slurm: Connection, tracker: Tracker, job: Job, minutes: int) -> None:
    """Only an administrator may raise a limit, and Slurm then checks none of its own."""
    current = await tracker.reread(job)  # an update takes no sluid, and the id may be another's now
    if current is None or not current.live:
        return
    if current.time_limit != job.time_limit:  # what was judged as a cut could now be a raise
        raise NotSentError("it has just been changed in Slurm")
    if current.end_time and (more := (minutes or math.inf) - (current.time_limit or math.inf)) > 0:
        await _check_maintenance(slurm, current, current.end_time + more * 60)
    body = {"time_limit": {"set": True, "infinite": minutes == 0, "number": minutes}}
    try:
        for job_id in job.components or (job.id,):
            await slurm.call("POST", "job/", wire.Updated, item=job_id, body=body)
    except SlurmRefusedError as error:
        if error.code not in (JOB_FINISHED, ALREADY_DONE, NO_SUCH_JOB):
            raise
    await tracker.read(job.id)
