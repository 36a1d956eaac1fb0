"""What the commands ask a back end. Any user may ask it, and no question changes anything."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

from bridge.formats import admin_comment
from bridge.formats.group_keys import pool_name
from bridge.model.inventory import Inventory, Machine, MachineStatus
from bridge.model.job import Job, JobMeta, JobRef, Request
from bridge.model.limits import Limits
from bridge.model.native_job import JobOutput, NativeJob, Which
from bridge.model.ownership import Owner, namespace_in
from bridge.model.past_jobs import PastJob, PastJobQuery
from bridge.model.resources import Gres, Size


@dataclass(frozen=True)
class Occupancy:
    machine: Machine
    status: MachineStatus
    usable: bool  # a job could start on it now
    used: Size
    gres_used: tuple[Gres, ...]

    @property
    def free(self) -> Size:
        return self.machine.size - self.used if self.usable else Size()

    def free_gres(self, name: str, kind: str | None) -> int:
        """With no `kind`, of every type."""
        present, used = (
            sum(each.count for each in items if each.name == name and kind in (None, each.type))
            for items in (self.machine.gres, self.gres_used)
        )
        return present - used if self.usable else 0

    def with_memory(self, memory_mib: int) -> Self:
        """A pod pays for memory in cores, so as large a share of it is taken as of the cores."""
        size = replace(self.machine.size, memory_mib=memory_mib)
        used = replace(self.used, memory_mib=-(-memory_mib * self.used.cpus // (size.cpus or 1)))
        return replace(self, machine=replace(self.machine, size=size), used=used)


@dataclass(frozen=True)
class Partition:
    name: str
    states: Sequence[str] = ("UP",)
    max_minutes: int | None = None
    tier: int = 0
    grace_time: int = 0
    preempt_mode: Sequence[str] = ()

    @property
    def is_up(self) -> bool:
        return [*self.states] == ["UP"]


@dataclass(frozen=True)
class Overview:
    inventory: Inventory
    nodes: Mapping[str, Occupancy]
    partitions: Mapping[str, Partition]  # none while slurmdbd hangs
    knows_memory: bool = True

    def with_memory(self, by_node: Mapping[str, int]) -> Self:
        """Takes kubelet's MiB, unless the back end counts memory itself."""
        if self.knows_memory:
            return self
        nodes = {name: each.with_memory(by_node.get(name, 0)) for name, each in self.nodes.items()}
        inventory = replace(self.inventory, machines={n: e.machine for n, e in nodes.items()})
        return replace(self, inventory=inventory, nodes=nodes, knows_memory=True)


@dataclass(frozen=True, kw_only=True)
class Listing:
    """A job as `squeue` or `flux jobs` would show it."""

    state: str  # the back end's own word
    partition: str
    live: bool = True
    reason: str | None = None  # why it is pending, if the back end knows better than its pods
    expected_start: int | None = None  # Unix time; set only with `reason`
    account: str = ""
    qos: str = ""
    user: str = ""
    record: str | None = None  # ours, or any other text. None if it has not been read

    @property
    def namespace(self) -> str | None:
        """Of its pods, if it is the job of any."""
        return namespace_in(self.record or "")

    @property
    def pool(self) -> str | None:
        record = admin_comment.decode(self.record or "")
        return pool_name(record.group or "") if record else None


def pool_meta(text: str, instance: str, cluster: str | None) -> JobMeta | None:
    """The record of a pool's job of this instance; with no `cluster`, in any Kubernetes cluster."""
    record = admin_comment.decode(text)
    meta = Owner(instance, cluster or (record and record.cluster) or "").read(text)
    return meta if meta and meta.is_pool and meta.members else None


class CommandQueries(Protocol):
    """Each coroutine raises BackendError."""

    async def overview(self) -> Overview:
        """The nodes and partitions, with what is in use."""

    async def limits(self, users: Collection[str]) -> Limits:
        """Those that the jobs of these users are held to. An empty name is the caller's own."""

    async def listing(self, job_id: int) -> Listing | None:
        """With its record, if this user may read that. None if there is no such job."""

    async def listing_of(self, job_ref: JobRef) -> Listing | None:
        """None too if the id has gone to another job."""

    async def pool_jobs(self, instance: str, cluster: str | None) -> list[Job]:
        """Those that `pool_meta` accepts, as far as this user may read their records."""

    async def jobs(self, which: Which) -> list[NativeJob]:
        """Everyone's, those of pods included, as far as this user may see them."""

    async def native_output(self, job_id: int, task: int | None) -> JobOutput | None:
        """Of a job, or of one task of an array. None if there is no such native job.

        It raises InputError if the job is an array, and `task` is none of its tasks.
        """

    async def past_jobs(self, query: PastJobQuery, take: Callable[[PastJob], None]) -> None:
        """Gives `take` each one that may be ours, once. It may raise NoAccountingError."""

    def refusal(self, request: Request, inventory: Inventory) -> str | None:
        """Why the back end would refuse this, if that can be told without asking it."""
