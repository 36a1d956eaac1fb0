"""Asks slurmdbd how a job ended, after slurmctld has forgotten it."""

from bridge.model.job import Phase
from bridge.model.ownership import Owner
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.replies import NoRouteError
from bridge.slurmrest.jobs import job_mapping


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
