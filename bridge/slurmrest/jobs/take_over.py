"""Finds the jobs of SchedMD's slurm-bridge, and makes them ours."""

from collections import defaultdict
from contextlib import suppress

from pydantic import BaseModel, Field, ValidationError

from bridge.formats.group_keys import adopted_nonce
from bridge.model.job import Job, JobMeta
from bridge.model.ownership import Owner
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import SlurmRefusedError
from bridge.slurmrest.api.replies import each_job
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.jobs.read import fetch_job


class _Comment(BaseModel):
    """From v1.3, `pods` is one text with commas, and each namespace/name ends with /UID."""

    pods: list[str] | str
    uids: dict[str, str] = Field({}, alias="podUIDs")  # of the builds in between

    @property
    def keys(self) -> list[str]:
        listed = self.pods.split(",") if isinstance(self.pods, str) else self.pods
        return [f"{key}/{self.uids[key]}" if key in self.uids else key for key in listed if key]


def _nonce(job: wire.Job) -> str:
    """The same on each try, so that what an earlier try wrote on the pods stays true."""
    return adopted_nonce(job.job_id, job.submit_time.number)


async def adoptable_jobs(slurm: Connection) -> list[tuple[Job, list[str]]]:
    """Each component of a heterogeneous job lists its own pods. The leader's comment decides."""
    by_leader: dict[int, list[tuple[wire.Job, list[str]]]] = defaultdict(list)

    def take(each: wire.Job) -> None:
        with suppress(ValidationError):
            keys = _Comment.model_validate_json(each.admin_comment).keys
            by_leader[each.leader].append((each, keys))

    await slurm.get("jobs/", each_job(take), timeout_factor=10)
    found = []
    for leader, parts in by_leader.items():
        components = sorted((each for each, _ in parts), key=lambda c: c.het_job_offset.number)
        spec = {f"{number}.members": 1 for number in range(1, len(components))}
        meta = JobMeta("", _nonce(components[0]), (), spec)
        job = job_mapping.translate(components, meta, slurm.cluster)
        if job.live and job.id == leader:
            found.append((job, [key for _, keys in parts for key in keys]))
    return found


async def adopt(slurm: Connection, owner: Owner, job: Job) -> None:
    if job.meta.nonce not in map(_nonce, await fetch_job(slurm, job.id)):
        raise SlurmRefusedError(f"job {job.id} has gone")
    body = {"admin_comment": owner.write(job.meta)}
    await slurm.call("POST", "job/", wire.Updated, item=job.id, body=body)
