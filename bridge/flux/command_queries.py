"""What `flux jobs` and `flux resource` would show, for the commands.

The journals are for the instance's owner alone, so this uses only topics that admit guests.
"""

import asyncio
import contextlib
import errno
import math
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from pydantic import AliasPath, BaseModel, Field

from bridge.flux import frames, jobspec, native_jobs, past_jobs, wire
from bridge.flux.config import Config
from bridge.flux.connection import Connection, FluxRefusedError
from bridge.flux.eventlog import DEFAULT_QUEUE, FluxJob, to_job
from bridge.flux.native_jobs import user_name
from bridge.flux.nodes import FluxNodes
from bridge.model.command_queries import Listing, Occupancy, Overview, Partition, pool_meta
from bridge.model.errors import NotSentError, RefusalCause, RefusedError, UnreadableError
from bridge.model.inventory import Inventory
from bridge.model.job import Job, JobRef, Request
from bridge.model.limits import Limits
from bridge.model.native_job import JobOutput, NativeJob, Which
from bridge.model.past_jobs import PastJob, PastJobQuery
from bridge.model.resources import Gres, Size

M = TypeVar("M", bound=BaseModel)

_STATES = {1: "NEW", 2: "DEPEND", 4: "PRIORITY", 8: "SCHED", 16: "RUN", 32: "CLEANUP"}
_RESULTS = {1: "COMPLETED", 2: "FAILED", 4: "CANCELED", 8: "TIMEOUT"}
_ID_LIMIT = 2**63  # Flux's JSON has signed integers
_LOOKUPS_AT_ONCE = 64
_RECONNECT_SECONDS = 5


class _Job(BaseModel):
    id: int
    state: int = 0
    result: int = 0
    userid: int | None = None
    queue: str = DEFAULT_QUEUE
    bank: str = ""
    cwd: str = ""


class _OneJob(BaseModel):
    job: _Job


class _Jobs(BaseModel):
    jobs: list[_Job]


class _Allocated(BaseModel):
    """With no jobs, R may lack its list of nodes."""

    ranks: list[wire.Ranks] = Field(validation_alias=AliasPath("allocated", "execution", "R_lite"))
    nodelist: list[str] = Field(
        [], validation_alias=AliasPath("allocated", "execution", "nodelist")
    )

    def hosts(self) -> list[wire.Host]:
        return _hosts(wire.R(execution=wire.Execution(R_lite=self.ranks, nodelist=self.nodelist)))


class _QueueStatus(BaseModel):
    enable: bool
    start: bool


class _Pong(BaseModel):
    userid: int
    rolemask: int


@dataclass(frozen=True, kw_only=True)
class Site:
    """What only `doctor` asks."""

    user: str  # as whom the broker has admitted us
    owner: str
    acts_as_owner: bool
    allows_guests: bool  # to use the test executor
    shared_names: frozenset[str]  # each is the host of several ranks
    fingerprint: tuple[str, ...]


def _hosts(resources: wire.R) -> list[wire.Host]:
    try:
        return resources.hosts()
    except ValueError as error:
        raise UnreadableError(f"the broker's resources cannot be read: {error}") from None


def _listing(job: _Job, record: str | None = None) -> Listing:
    """Flux has no codes for why a job waits, so the reason that its pods have is the best."""
    return Listing(
        state=_STATES.get(job.state) or _RESULTS.get(job.result, "INACTIVE"),
        partition=job.queue,
        live=job.state in _STATES,
        account=job.bank,
        user=user_name(job.userid),
        record=record,
    )


class FluxQueries:
    """Flux's CommandQueries."""

    def __init__(self, uri: str, timeout: float, cluster: str) -> None:
        self._flux, self._cluster = Connection(uri, timeout), cluster
        self._flux.may_write = lambda: False
        self._stack = contextlib.AsyncExitStack()
        self._opening = asyncio.Lock()
        self._tried_at = -math.inf

    async def open(self) -> None:
        """Raises BackendError if the broker is missing, or does not admit this user."""
        await self._read("broker.ping", {}, _Pong)

    async def close(self) -> None:
        await self._stack.aclose()

    async def _read(self, topic: str, body: dict[str, object], model: type[M]) -> M:
        """`queue --watch` may outlast a broker, so a closed connection is opened again."""
        with contextlib.suppress(NotSentError):
            return await self._flux.read(topic, body, model)
        async with self._opening:
            if time.monotonic() - self._tried_at >= _RECONNECT_SECONDS:
                await self.close()
                try:
                    await self._stack.enter_async_context(self._flux.opened())
                finally:
                    self._tried_at = time.monotonic()
        return await self._flux.read(topic, body, model)

    async def _partition(self, name: str, config: Config) -> Partition:
        body: dict[str, object] = {"name": name} if config.queues else {}
        status = await self._read("job-manager.queue-status", body, _QueueStatus)
        states = [*["DISABLED"] * (not status.enable), *["STOPPED"] * (not status.start)]
        return Partition(name, states or ["UP"], config.max_minutes(name))

    async def overview(self) -> Overview:
        config, nodes = await self._read("config.get", {}, Config), FluxNodes(self._flux, "", {})
        await nodes.refresh()
        inventory = nodes.inventory or Inventory({}, frozenset())
        allocated = await self._read("resource.sched-status", {}, _Allocated)
        used = {host.rank: Size(len(host.cores), 0, len(host.gpus)) for host in allocated.hosts()}
        occupancies = {}
        for name, machine in inventory.machines.items():
            if status := nodes.status(name):
                taken = used.get(nodes.ranks[name], Size())
                gres = (Gres("gpu", None, taken.gpus),)
                occupancies[name] = Occupancy(machine, status, not machine.unusable, taken, gres)
        partitions = {n: await self._partition(n, config) for n in sorted(inventory.partitions)}
        return Overview(inventory, occupancies, partitions, knows_memory=False)

    async def limits(self, users: Collection[str]) -> Limits:  # noqa: ARG002
        return (await self._read("config.get", {}, Config)).limits

    async def _about_job(self, topic: str, job_id: int, model: type[M], **more: object) -> M | None:
        """None too if the job is another user's, and that hides it from this one."""
        try:
            return await self._read(topic, {"id": job_id, **more}, model)
        except FluxRefusedError as error:
            if error.errno not in (errno.ENOENT, errno.EPERM):
                raise
            return None

    async def _listed(self, job_id: int) -> _Job | None:
        if job_id >= _ID_LIMIT:
            return None
        attrs = ["state", "result", "userid", "queue", "bank"]
        found = await self._about_job("job-list.list-id", job_id, _OneJob, attrs=attrs)
        return found.job if found else None

    async def _stored(self, job_id: int, key: str) -> wire.Lookup | None:
        return await self._about_job("job-info.lookup", job_id, wire.Lookup, keys=[key], flags=0)

    async def _described(self, job_id: int) -> FluxJob | None:
        """Any user can write a record, so it counts only if the instance's owner submitted it."""
        if (found := await self._stored(job_id, "J")) is None:
            return None
        job = FluxJob(job_id)
        with contextlib.suppress(ValueError):
            text, is_owners = jobspec.unwrap(found.signed)
            if is_owners:
                job.describe(wire.Jobspec.model_validate_json(frames.shallow(text)))
        return job

    async def listing(self, job_id: int) -> Listing | None:
        if (job := await self._listed(job_id)) is None:
            return None
        described = await self._described(job_id)
        return _listing(job, described.record if described else None)

    async def listing_of(self, job_ref: JobRef) -> Listing | None:
        """A guest cannot compare the nonce. But an id holds the time, and so is not used again."""
        job = await self._listed(job_ref.job_id)
        return _listing(job) if job else None

    async def _pool_job(self, job_id: int, instance: str, cluster: str | None) -> Job | None:
        job = await self._described(job_id)
        if not (job and (meta := pool_meta(job.record, instance, cluster))):
            return None
        try:
            stored = await self._stored(job_id, "eventlog")
            for line in filter(None, stored.eventlog.split("\n") if stored else ()):
                job.apply(wire.Event.model_validate_json(frames.shallow(line.encode())))
            if job.allocated_at and (stored := await self._stored(job_id, "R")):
                job.allocate(wire.R.model_validate_json(stored.r))
        except ValueError:  # one job must not hide the others
            return None
        return to_job(job, meta, self._cluster)

    async def pool_jobs(self, instance: str, cluster: str | None) -> list[Job]:
        """Only a job in the directory / can be a placeholder, so no other is looked up."""
        active = {"max_entries": 0, "attrs": ["cwd"], "constraint": {"states": ["active"]}}
        listed = (await self._read("job-list.list", active, _Jobs)).jobs
        ids, found = [job.id for job in listed if job.cwd == "/"], list[Job]()
        for at in range(0, len(ids), _LOOKUPS_AT_ONCE):
            some = (self._pool_job(i, instance, cluster) for i in ids[at : at + _LOOKUPS_AT_ONCE])
            for each in await asyncio.gather(*some, return_exceptions=True):
                if isinstance(each, BaseException):
                    raise each
                found += [each] if each else []
        return found

    async def jobs(self, which: Which) -> list[NativeJob]:
        return await native_jobs.all_jobs(self._read, self._cluster, which)

    async def native_output(self, job_id: int, task: int | None) -> JobOutput | None:
        return await native_jobs.native_output(self._read, job_id) if task is None else None

    async def past_jobs(self, query: PastJobQuery, take: Callable[[PastJob], None]) -> None:
        listed = await self._read("job-list.list", past_jobs.request(query), past_jobs.EndedJobs)
        for job in (each for each in listed.jobs if each.may_match(query)):
            if described := await self._described(job.id):
                take(job.read(described.record, user_name(job.userid)))

    def refusal(self, request: Request, inventory: Inventory) -> str | None:
        ranks = {name: rank for rank, name in enumerate(inventory.machines)}
        try:
            jobspec.placeholder(request, "", inventory, ranks, sleeps=False)
        except RefusedError as error:  # `explain` says better why no node suits it
            return None if error.cause is RefusalCause.TOO_FEW_NODES else f"{error}."
        return None

    async def _attribute(self, name: str) -> str:
        return (await self._read("attr.get", {"name": name}, wire.Attribute)).value

    async def site(self) -> Site:
        """Raises BackendError."""
        pong, owner = (
            await self._read("broker.ping", {}, _Pong),
            await self._attribute("security.owner"),
        )
        status = await self._read("resource.status", {}, wire.ResourceStatus)
        counts = Counter(host.name for host in _hosts(status.r))
        return Site(
            user=user_name(pong.userid),
            owner=user_name(int(owner)) if owner.isdecimal() else owner,
            acts_as_owner=bool(pong.rolemask & frames.OWNER_ROLE),
            allows_guests=(await self._read("config.get", {}, Config)).allow_guests,
            shared_names=frozenset(name for name, count in counts.items() if count > 1),
            fingerprint=(await self._attribute("broker.starttime"), *counts),
        )
