"""Maps Slurm's records of a job, an array or a heterogeneous job to one NativeJob."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from pydantic import AliasPath, BaseModel, Field

from bridge.formats.signature import is_signature
from bridge.model.errors import OutcomeUnknownError
from bridge.model.job import Phase
from bridge.model.native_job import TASK_STATES, JobOutput, NativeJob
from bridge.model.ownership import has_record
from bridge.slurmrest import gres
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import NO_SUCH_JOB, SlurmRefusedError
from bridge.slurmrest.jobs.job_mapping import phase

_NO_NUMBER = wire.Number()
_SPAN = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")
_MAX_NODE_LISTS = 16
_TASK_STATE = {"PENDING": "pending", "COMPLETED": "completed", "CANCELLED": "cancelled"}


class _ExitCode(BaseModel, frozen=True):
    return_code: wire.Number = _NO_NUMBER
    signal: wire.Number = Field(_NO_NUMBER, validation_alias=AliasPath("signal", "id"))


class Job(wire.Job):
    account: str = ""
    nodes: str = ""
    node_count: wire.Number = _NO_NUMBER
    cpus: wire.Number = _NO_NUMBER
    priority: wire.Number = _NO_NUMBER
    tres_req_str: str = ""
    tres_alloc_str: str = ""
    tres_per_job: str = ""
    tres_per_node: str = ""
    tres_per_task: str = ""
    tasks: wire.Number = _NO_NUMBER
    array_task_id: wire.Number = _NO_NUMBER
    exit_code: _ExitCode = _ExitCode()
    standard_output: str = ""
    standard_error: str = ""
    stdout_expanded: str = ""  # where this is missing, the two above are expanded
    stderr_expanded: str = ""

    @property
    def whole_id(self) -> int:
        return self.array_job_id.value or self.leader

    @property
    def for_pods(self) -> bool:
        return has_record(self.admin_comment) or is_signature(self.command)

    def _path(self, given: str) -> str:
        return given and str(PurePosixPath(self.current_working_directory, given))

    def output(self) -> JobOutput:
        """Only a batch job has a file. Its name may depend on the node, and so on the start."""
        live, started = phase(self.job_state) is not Phase.ENDED, bool(self.nodes)
        if not (self.batch_flag and started):
            return JobOutput(live, started)
        task = self.array_task_id.value
        default = f"slurm-{self.job_id if task is None else f'{self.whole_id}_{task}'}.out"
        path = self._path(self.stdout_expanded or self.standard_output or default)
        errors = self._path(self.stderr_expanded or self.standard_error)
        return JobOutput(live, started, path, self.batch_host, errors if errors != path else "")


class _Jobs(wire.Reply):
    jobs: list[Job]


async def fetch(slurm: Connection, job_id: int) -> list[Job]:
    """For an array's own id, all of its records. Empty if Slurm says that there is no such job."""
    try:
        found = (await slurm.call("GET", "job/", _Jobs, item=job_id)).jobs
    except SlurmRefusedError as error:
        if error.code != NO_SUCH_JOB:
            raise
        return []
    if not any(job_id in (each.job_id, each.whole_id) for each in found):
        raise OutcomeUnknownError(f"slurmrestd's reply for job {job_id} does not have that job")
    return found


@dataclass(frozen=True, slots=True)
class Record:
    """What is kept of one of Slurm's records. All of an array's unstarted tasks share one."""

    own_id: int
    in_array: bool
    job: NativeJob  # with the id of the whole


def _tracked_gpus(tres: str) -> int:
    """Slurm counts GPUs of a type again under plain gres/gpu, if it tracks that."""
    counts = {kind: int(n) for kind, n in re.findall(r"gres/gpu(:[^=,]*)?=([0-9]{1,10})", tres)}
    return counts.get("", sum(counts.values()))


def _gpus(job: Job) -> int:
    """The totals have GPUs only if AccountingStorageTRES names them, which is not the default."""
    asked = (
        gres.count_gpus(re.sub(r"gres[/:]", "", text).replace("=", ":")) * (times or 1)
        for text, times in (
            (job.tres_per_job, 1),
            (job.tres_per_node, job.node_count.value),
            (job.tres_per_task, job.tasks.value),
        )
    )
    held = _tracked_gpus(job.tres_alloc_str) or sum(map(gres.count_gpus, job.gres_detail))
    return held or _tracked_gpus(job.tres_req_str) or max(asked)


def record_of(job: Job, cluster: str) -> Record:
    state, output = next(iter(job.job_state), "UNKNOWN"), job.output()
    holds = output.live and state != "PENDING" and job.job_resources
    exited = output.started and not output.live
    native = NativeJob(
        cluster=cluster,
        id=job.whole_id,
        name=job.name,
        user=job.user_name or str(job.user_id),
        uid=job.user_id,
        account=job.account,
        partition=job.partition,
        state=state,
        live=output.live,
        reason="" if job.state_reason == "None" else job.state_reason,
        nodes=job.nodes,
        node_count=job.node_count.value or 0,
        cpus=job.cpus.value or 0,
        gpus=_gpus(job),
        submit_time=job.submit_time.value or None,
        # While it is pending, these two are backfill's plan, which changes at each pass.
        start_time=job.start_time.value or None if output.started else None,
        end_time=job.end_time.value or None if _has_end(job, state, live=output.live) else None,
        exit_code=job.exit_code.return_code.value if exited else None,
        signal=job.exit_code.signal.value or None if exited else None,
        output=output.path,
        output_node=output.node,
        hosts=frozenset(each.name for each in holds.nodes.allocation) if holds else frozenset(),
        priority=job.priority.value or 0,
        for_pods=job.for_pods,
    )
    return Record(job.job_id, bool(job.array_job_id.value), native)


def _has_end(job: Job, state: str, *, live: bool) -> bool:
    """Slurm gives a job with no time limit an end that is a year away."""
    return not live or (state != "PENDING" and job.time_limit.value is not None)


def own_id(name: str) -> int | None:
    """A name in the state list, such as 66 or 66_1, begins with its record's id."""
    number = name.partition("_")[0]
    return int(number) if number.isdecimal() else None


def task_counts(names: Iterable[str]) -> Counter[int]:
    """By record, how many of an array's tasks the state list has, as 66_1 or as 66_[2-9,12]."""
    counts = Counter[int]()
    for name in names:
        if "_" in name and (record := own_id(name)):
            spans = _SPAN.findall(name.partition("_")[2])
            counts[record] += sum(int(last or first) - int(first) + 1 for first, last in spans)
    return counts


def _task_state(job: NativeJob) -> str:
    return _TASK_STATE.get(job.state, "running" if job.live else "failed")


def _most_telling(jobs: Sequence[NativeJob]) -> NativeJob:
    """An array runs while any task does, and has failed if any task has."""
    order = ("running", "pending", "failed", "cancelled", "completed")
    return min(jobs, key=lambda job: order.index(_task_state(job)))


def _sum(main: NativeJob, parts: Sequence[NativeJob]) -> NativeJob:
    lists = [*dict.fromkeys(each.nodes for each in parts if each.nodes)]
    hosts = frozenset[str]().union(*(each.hosts for each in parts))
    return replace(
        main,
        nodes=",".join([*lists[:_MAX_NODE_LISTS], *["..."] * (len(lists) > _MAX_NODE_LISTS)]),
        node_count=len(hosts) or sum(each.node_count for each in parts),
        cpus=sum(each.cpus for each in parts),
        gpus=sum(each.gpus for each in parts),
        hosts=hosts,
    )


def combined(records: Iterable[Record], counts: Mapping[int, int]) -> NativeJob:
    """`records` are of one job, and `counts` is from `task_counts`."""
    records = sorted(records, key=lambda each: each.own_id)
    jobs = [each.job for each in records]
    if not records[0].in_array:
        return _sum(jobs[0], jobs) if jobs[1:] else jobs[0]
    tasks = dict.fromkeys(TASK_STATES, 0)
    # A task that got a record after the list was made is still counted under the array's own id.
    split = sum(each.job.live and each.own_id not in counts for each in records)
    for each in records:
        tasks[_task_state(each.job)] += max(1, counts.get(each.own_id, 0) - split)
    main = _most_telling(jobs)
    running = [job for job in jobs if _task_state(job) == "running"]
    waiting = (job.reason for job in jobs if job.is_pending)
    ends = [job.end_time for job in running or jobs if job.end_time]
    return replace(
        _sum(main, running or [main]),
        reason=next(waiting, main.reason),
        start_time=min(filter(None, (job.start_time for job in jobs)), default=None),
        end_time=None if main.is_pending else max(ends, default=None),
        tasks=tasks,
        output="",
        output_node="",
    )
