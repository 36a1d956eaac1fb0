"""Jobs that the tracker does not follow: forgotten ones, and those of SchedMD's slurm-bridge."""

from pydantic import BaseModel, ValidationError

from bridge.formats.keys import adopted_nonce
from bridge.model.job import Job, JobMeta, Phase
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.replies import NoRouteError, each_job
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.jobs.ownership import Owner


async def final_state(slurm: Connection, owner: Owner, job_id: int, nonce: str) -> str | None:
    """slurmdbd gets a job's comment when the job ends. Other records of that id prove nothing."""
    try:
        reply = await slurm.call("GET", "job/", wire.AccountingJobs, item=job_id, service="slurmdb")
    except NoRouteError:  # there is no slurmdbd
        return None
    for record in reply.jobs:
        meta, state = owner.read(record.comment.administrator), record.state.current
        if meta and meta.nonce == nonce and job_mapping.phase(state) is Phase.ENDED:
            return state[0]
    return None


class _Comment(BaseModel):
    pods: list[str]


async def adoptable_jobs(slurm: Connection) -> list[tuple[Job, list[str]]]:
    found = []

    def take(each: wire.Job) -> None:
        try:
            pods = _Comment.model_validate_json(each.admin_comment).pods
        except ValidationError:
            return
        # The same on each try, so that pods which an earlier one recorded stay true.
        nonce = adopted_nonce(each.job_id, each.submit_time.number)
        if (job := job_mapping.translate([each], JobMeta("", nonce, (), {}), slurm.cluster)).live:
            found.append((job, pods))

    await slurm.get("jobs/", each_job(take), timeout_factor=10)
    return found
