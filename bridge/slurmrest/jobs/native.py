"""Follows the result of a job that is not the bridge's, for a job that depends on it."""

import re
from collections.abc import Collection, Iterator

from pydantic import AliasPath, Field

from bridge.formats.dependency_record import read_ranges
from bridge.model.errors import OutcomeUnknownError
from bridge.model.job import Phase
from bridge.model.job_progress import JobProgress, TaskState
from bridge.model.ownership import namespace_in
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.replies import NoRouteError
from bridge.slurmrest.jobs.job_mapping import phase
from bridge.slurmrest.jobs.read import fetch_job

_TASKS = re.compile(r"[0-9]+_\[?([0-9,-]+)\]?")
_FORGOTTEN = JobProgress(unknown="Slurm has no such job, or has forgotten it")
_PLACEHOLDER = JobProgress.hidden(
    "that job stood for pods, and does not hold their result; name their Job instead"
)


class _Record(wire.AccountingJob):
    task: wire.Number = Field(wire.Number(), validation_alias=AliasPath("array", "task_id"))
    # In hexadecimal, a bit for each task that never started.
    unstarted: str = Field("", validation_alias=AliasPath("array", "task"))

    @property
    def tasks(self) -> Iterator[int]:
        if self.task.value is not None:
            yield self.task.value
        elif re.fullmatch(r"0x[0-9A-Fa-f]+", self.unstarted):
            bits = reversed(f"{int(self.unstarted, 16):b}")
            yield from (task for task, bit in enumerate(bits) if bit == "1")


class _Records(wire.Reply):
    jobs: list[_Record]


def _state(words: Collection[str]) -> TaskState:
    if phase(words) is Phase.PENDING:
        return TaskState.WAITING
    if phase(words) is not Phase.ENDED or {"COMPLETING", "REQUEUED"} & {*words}:
        return TaskState.RUNNING
    return TaskState.SUCCEEDED if "COMPLETED" in words else TaskState.FAILED


async def _in_controller(slurm: Connection, job_id: int, *, is_new: bool) -> JobProgress | None:
    """Reads only the states, since a large array's full records run to megabytes."""
    reply = await slurm.call("GET", f"jobs/state/?job_id={job_id}", wire.JobStates)
    if reply.skipped:
        raise OutcomeUnknownError(f"the state of job {job_id} cannot be decoded")
    tasks = {
        task: _state(each["state"])
        for each in reply.jobs
        if (match := _TASKS.fullmatch(each["job_id"]))
        for task in read_ranges(match[1])
    }
    if tasks:
        return JobProgress(tasks, is_array=True)
    state = _state(reply.jobs[0]["state"]) if reply.jobs else None
    if state and not state.has_ended and not is_new:
        return JobProgress({0: state})
    if not (found := await fetch_job(slurm, job_id)):  # an empty list alone proves nothing
        return None
    if state is None:
        raise OutcomeUnknownError(f"slurmrestd sent no state for job {job_id}")
    return _PLACEHOLDER if namespace_in(found[0].admin_comment) else JobProgress({0: state})


async def _in_accounting(slurm: Connection, job_id: int) -> JobProgress | None:
    try:
        reply = await slurm.call("GET", "job/", _Records, item=job_id, service="slurmdb")
    except NoRouteError:  # there is no slurmdbd
        return None
    if tasks := {task: _state(each.state.current) for each in reply.jobs for task in each.tasks}:
        return JobProgress(tasks, is_array=True)
    if not reply.jobs:
        return None
    last = reply.jobs[-1]
    is_placeholder = namespace_in(last.comment.administrator)
    return _PLACEHOLDER if is_placeholder else JobProgress({0: _state(last.state.current)})


async def progress(slurm: Connection, job_id: int, earlier: JobProgress | None) -> JobProgress:
    """slurmctld forgets an array's ended tasks one by one, so others must remember those."""
    if (current := await _in_controller(slurm, job_id, is_new=earlier is None)) is None:
        return await _in_accounting(slurm, job_id) or _FORGOTTEN
    if not current.is_array:
        return current
    known = dict(earlier.tasks) if earlier else {}
    gone = known.keys() - current.tasks.keys()
    if earlier is None or not all(known[task].has_ended for task in gone):
        known |= (await _in_accounting(slurm, job_id) or JobProgress()).tasks
    ended = {task: state if state.has_ended else TaskState.FAILED for task, state in known.items()}
    return JobProgress({**ended, **current.tasks}, is_array=True)
