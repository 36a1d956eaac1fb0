"""All that the reconcilers know of Slurm."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, Protocol

from bridge.model.backend_nodes import BackendNodes
from bridge.model.job import Job, JobMeta, Request, UnreadableJob
from bridge.model.resources import Size

# It is changed; it is no longer pending; it must be replaced instead.
UpdateResult = Literal["done", "too late", "impossible"]


class Backend(Protocol):
    """Grants nodes. Its coroutines raise BackendError, and leave `jobs` up to date."""

    @property
    def nodes(self) -> BackendNodes: ...

    @property
    def outage(self) -> str | None:
        """Why no job can be requested now, if so."""

    @property
    def searched_at(self) -> float:
        """A lost request whose job was listed by this monotonic time has been found."""

    @property
    def all_jobs(self) -> Collection[Job]: ...

    @property
    def unreadable_jobs(self) -> Collection[UnreadableJob]:
        """Those that may be ours, but whose record is of a later version or is damaged."""

    @property
    def records(self) -> int:
        """How many of Slurm's job records are ours, those of ended jobs included.

        Those of the jobs that stand for other schedulers' pods count apart.
        """

    @property
    def foreign_records(self) -> int: ...

    @property
    def usage(self) -> Mapping[str, Size]:
        """What our live jobs hold, by node."""

    def demand(self, partition: str) -> Size:
        """The sum over our jobs that wait for nodes there, and over the requests on their way."""

    def on_group(self, listener: Callable[[str], None]) -> None:
        """Hear of each change in a group's jobs."""

    def on_cluster(self, listener: Callable[[], None]) -> None:
        """Hear of each change in the inventory or in `trouble`."""

    def jobs(self, group: str) -> Sequence[Job]:
        """Our jobs for this group as last read, ended ones included."""

    def wake(self) -> None:
        """Have Slurm look at its queue soon, since nodes are free. A release does so by itself."""

    async def request(self, request: Request, meta: JobMeta) -> None:
        """Create a job."""

    async def update(self, job: Job, request: Request) -> UpdateResult:
        """Change a pending job in place."""

    async def read_job(self, job_id: int) -> Job | None:
        """Read a job now. None is a positive answer: no job of ours has that id.

        For one of the `unreadable_jobs` it raises UnreadableError.
        """

    async def release(self, job: Job) -> None:
        """End a job, and never another that has taken its id."""

    async def refresh(self) -> None:
        """Learn of every job that has ended by now."""

    async def final_state(self, job_id: int, nonce: str) -> str | None:
        """The state that a forgotten job ended in, if the accounts show it. No answer raises."""

    async def adoptable_jobs(self) -> list[tuple[Job, list[str]]]:
        """The live jobs of SchedMD's slurm-bridge, each with its pods as namespace/name."""

    async def adopt(self, job: Job) -> None:
        """Make one of those ours, under its claim."""
