"""A job as people are shown it, and how a back end reports those that are not the bridge's."""

from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from bridge.model.job import DEFAULT_CLUSTER
from bridge.model.wording import BY_BACKEND

TASK_STATES = ("pending", "running", "completed", "failed", "cancelled")

Which = Literal["running", "live", "all"]  # the last adds those that ended of late


@dataclass(frozen=True, slots=True, kw_only=True)
class NativeJob:
    """An array or a heterogeneous job is one. Its state and reason are in Slurm's words.

    It has no script, environment or command line, since it is shown to others. Times are Unix's.
    """

    cluster: str = DEFAULT_CLUSTER
    backend: str = ""
    id: int
    name: str = ""
    user: str = ""
    uid: int | None = None
    account: str = ""
    partition: str = ""
    state: str
    live: bool = True
    reason: str = ""
    nodes: str = ""  # a list of hosts, such as n[1-4]
    node_count: int = 0  # these three are what it asks for, until it has an allocation
    cpus: int = 0
    gpus: int = 0
    submit_time: int | None = None
    start_time: int | None = None
    end_time: int | None = None  # while it runs, the end of its time limit
    exit_code: int | None = None
    signal: int | None = None
    tasks: Mapping[str, int] | None = None  # of an array, by each of TASK_STATES
    output: str = ""  # the path of its output file, once it has started
    output_node: str = ""  # where that is written
    hosts: frozenset[str] = field(default=frozenset(), compare=False)  # those that it holds now
    priority: int = field(default=0, compare=False)  # Slurm's, which changes as the job ages
    for_pods: bool = False  # it is a bridge's, and so is not native after all

    @property
    def spelt_id(self) -> str:
        return BY_BACKEND[self.backend].job_id(self.id)

    @property
    def is_pending(self) -> bool:
        return self.state == "PENDING"

    @property
    def task_summary(self) -> str:
        return ", ".join(f"{count} {state}" for state, count in (self.tasks or {}).items() if count)


@dataclass(frozen=True, slots=True)
class JobOutput:
    """Where a job's output goes: to a file, or into the back end's own store."""

    live: bool
    started: bool
    path: str = ""
    node: str = ""
    error_path: str = ""  # if standard error goes to another file
    stored: bytes | None = None


class NativeJobs(Protocol):
    """Follows one cluster's native jobs for the mirror. Nothing here writes to the cluster."""

    @property
    def reports_every_change(self) -> bool:
        """If not, `changes` tells only of a job's state, and the rest takes `find_edits`."""

    @property
    def read_gap(self) -> float:
        """Seconds between reads, so that they take little of any rate limit that pods need."""

    def changes(self) -> AsyncIterator[Collection[int]]:
        """The ids of all jobs first, and then of those that come, change or go.

        It outlasts an outage. An id may be that of an array's task, or of a component.
        """

    async def find_edits(self) -> Collection[int] | None:
        """The ids of jobs that differ from their last read in what `changes` does not report.

        It can take seconds of the cluster's time, unless it returns None: no job has changed at
        all since the last call. Raises BackendError.
        """

    async def read(self, job_id: int) -> tuple[int, NativeJob | None]:
        """The id of the whole job, with the job. Raises BackendError.

        None is a positive answer: the cluster has no such job, or it is a bridge's.
        """
