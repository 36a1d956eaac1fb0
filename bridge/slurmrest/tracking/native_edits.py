"""Finds the native jobs that have changed in more than their state, which takes the full list.

Slurm has one time of change for all jobs. Given that time it sends none, or else all of them.
The list only tells which jobs to read, since it can be older than a direct read.
"""

import operator
import time

from bridge.slurmrest.api import replies, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.jobs.native_mapping import Job

# Slurm does not note the time of every change, and its clock can be set back.
_UNCONDITIONAL_SECONDS = 300


class Editable(wire.JobId):
    """What can change in a NativeJob. To decode whole jobs would double a search's CPU time."""

    job_state: tuple[str, ...] = ()
    end_time: wire.Number = wire.Number()
    # Between two state lists it can be requeued, or its id can go to another job.
    user_id: int = 0
    submit_time: wire.Number = wire.Number()
    admin_comment: str = ""  # a bridge can take it over
    name: str = ""
    account: str = ""
    partition: str = ""
    state_reason: str = ""
    nodes: str = ""
    node_count: wire.Number = wire.Number()
    cpus: wire.Number = wire.Number()
    tasks: wire.Number = wire.Number()
    tres_req_str: str = ""
    tres_per_job: str = ""
    tres_per_node: str = ""
    tres_per_task: str = ""


_fields = operator.attrgetter(*(each for each in Editable.model_fields if each != "end_time"))


def _hash(job: Editable | Job) -> int:
    """A pending job's end is backfill's plan, which changes at each pass."""
    return hash((_fields(job), "PENDING" in job.job_state or job.end_time))


class NativeEdits:
    def __init__(self, slurm: Connection) -> None:
        self._slurm = slurm
        self._hashes: dict[int, int] = {}  # by record, as it was last read
        self._since = 0  # on Slurm's clock
        self._listed_at = float("-inf")

    def note_read(self, job: Job) -> None:
        self._hashes[job.job_id] = _hash(job)

    def forget(self, job_id: int) -> None:
        self._hashes.pop(job_id, None)

    async def find(self) -> list[int] | None:
        """The records that differ from their last read. None if Slurm has sent no list."""
        began, edited = time.monotonic(), []
        since = self._since if began < self._listed_at + _UNCONDITIONAL_SECONDS else 0

        def take(job: Editable) -> None:
            if self._hashes.get(job.job_id) not in (None, _hash(job)):
                edited.append(job.job_id)

        rest = await self._slurm.get(
            f"jobs/?update_time={since}" if since else "jobs/",
            replies.each_job_as(Editable, take),
            timeout_factor=10,
            extra_connection=True,
        )
        if since and not (rest.last_update.value or edited):
            return None
        self._since, self._listed_at = rest.last_update.value or 0, began
        return edited
