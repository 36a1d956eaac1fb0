"""Finds the jobs of SchedMD's slurm-bridge, and makes them ours."""

from pydantic import BaseModel, ValidationError

from bridge.formats.group_keys import adopted_nonce
from bridge.model.job import Job, JobMeta
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import SlurmRefusedError
from bridge.slurmrest.api.replies import each_job
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.jobs.ownership import Owner
from bridge.slurmrest.jobs.read import fetch_job


class _Comment(BaseModel):
    pods: list[str]


def _nonce(job: wire.Job) -> str:
    """The same on each try, so that what an earlier try wrote on the pods stays true."""
    return adopted_nonce(job.job_id, job.submit_time.number)


async def adoptable_jobs(slurm: Connection) -> list[tuple[Job, list[str]]]:
    found = []

    def take(each: wire.Job) -> None:
        try:
            pods = _Comment.model_validate_json(each.admin_comment).pods
        except ValidationError:
            return
        job = job_mapping.translate([each], JobMeta("", _nonce(each), (), {}), slurm.cluster)
        if job.live:
            found.append((job, pods))

    await slurm.get("jobs/", each_job(take), timeout_factor=10)
    return found


async def adopt(slurm: Connection, owner: Owner, job: Job) -> None:
    if job.meta.nonce not in map(_nonce, await fetch_job(slurm, job.id)):
        raise SlurmRefusedError(f"job {job.id} has gone")
    body = {"admin_comment": owner.write(job.meta)}
    await slurm.call("POST", "job/", wire.Updated, item=job.id, body=body)
