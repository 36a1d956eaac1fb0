"""Flux's Backend. It wires the parts of this package together, and keeps the connection open."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence

import structlog

from bridge.flux import wire
from bridge.flux.config import Config
from bridge.flux.connection import Connection, parse
from bridge.flux.eventlog import FluxJob
from bridge.flux.frames import Message
from bridge.flux.journal import Journal
from bridge.flux.memo import write_outcome
from bridge.flux.native_jobs import FluxNativeJobs
from bridge.flux.nodes import FluxNodes
from bridge.flux.placeholders import Executor, Placeholders, needs_start
from bridge.model.backend import RequestHook, UpdateResult
from bridge.model.backoff import backoff, jittered
from bridge.model.errors import BackendError, NotSentError, RefusedError, UnreadableError
from bridge.model.job import Job, JobMeta, Phase, Request, UnreadableJob
from bridge.model.job_cache import JobCache
from bridge.model.job_progress import JobProgress
from bridge.model.limits import Limits
from bridge.model.native_job import NativeJobs
from bridge.model.outcome import Outcome
from bridge.model.ownership import Owner
from bridge.model.resources import Size
from bridge.model.wording import FLUX
from bridge.observe import metrics

log = structlog.get_logger()


class FluxBackend:
    wording = FLUX

    def __init__(self, flux: Connection, owner: Owner, executor: Executor = "auto") -> None:
        self.cluster = owner.backend_cluster
        self.outage: str | None = "not reached yet"
        self._flux = flux
        self._cache = JobCache()
        self.nodes = FluxNodes(flux, owner.mark, self._cache.usage)
        self._journal = Journal(flux, owner, self._cache, self.nodes)
        self._placeholders = Placeholders(flux, owner, self._journal, self.nodes, executor)
        self._listeners = self.nodes.listeners
        self._request_hooks: list[RequestHook] = []
        self._tried = asyncio.Event()
        self._nodes_changed = asyncio.Event()
        self._tasks: asyncio.TaskGroup | None = None  # of the open connection
        self._starting: set[int] = set()
        self._claims: dict[int, float] = {}  # jobs that may be ours, and since when
        self._lost_at = 0.0
        self._journal.on_change = self._on_job
        self._journal.on_claim = self._on_claim
        self._journal.on_new_queue = self._nodes_changed.set

    # Contact with the cluster

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                async with self._flux.opened(), asyncio.TaskGroup() as self._tasks:
                    await self._follow(self._tasks)
                    failures = 0
                    raise await self._flux.wait_until_broken()
            except* BackendError as errors:
                failures += 1
                self._report(str(errors.exceptions[0]))
            finally:
                self._tasks = None
            await asyncio.sleep(jittered(backoff(failures, 0.25, 5)))

    async def _follow(self, tasks: asyncio.TaskGroup) -> None:
        self._starting.clear()
        self._claims.clear()
        body = {"name": "security.owner"}
        owner = (await self._flux.read("attr.get", body, wire.Attribute)).value
        self._journal.instance_owner = int(owner) if owner.isdecimal() else 0
        self._flux.follow("resource.journal", {}, self._on_resources)
        await self._journal.follow()
        self._nodes_changed.clear()
        await self.nodes.refresh()
        tasks.create_task(self._follow_nodes())
        self._report(None)

    def _on_resources(self, message: Message) -> None:
        parse(message, wire.Empty)  # it raises if the stream has ended
        self._nodes_changed.set()

    async def _follow_nodes(self) -> None:
        while await self._nodes_changed.wait():
            self._nodes_changed.clear()
            await self.nodes.refresh()

    def _report(self, outage: str | None) -> None:
        self._tried.set()
        metrics.SLURM_UP.set(outage is None)
        if outage != self.outage:
            self.outage, self._lost_at = outage, self.searched_at
            if outage:
                log.error("cannot use Flux; will keep trying", error=outage)
            else:
                log.info("following Flux", jobs=sum(job.live for job in self._cache.all))
            for listener in self._listeners:
                listener()

    def _on_job(self, job: FluxJob) -> None:
        self._placeholders.note_change(job)
        for phase in (Phase.PENDING, Phase.STARTING, Phase.RUNNING):
            metrics.JOBS.labels(phase.name.lower()).set(self._cache.phases[phase])
        if needs_start(job) and job.id not in self._starting and self._tasks:
            self._starting.add(job.id)
            self._spawn(self._start(job))

    def _on_claim(self, job_id: int) -> None:
        self._claims[job_id] = time.monotonic()
        self._spawn(self._verify(job_id))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        try:
            (self._tasks or asyncio.TaskGroup()).create_task(work)
        except RuntimeError:  # the connection is closing, and the next one begins afresh
            work.close()

    async def _start(self, job: FluxJob) -> None:
        await self._placeholders.start(job)
        self._starting.discard(job.id)

    async def _verify(self, job_id: int) -> None:
        with contextlib.suppress(UnreadableError):
            await self._journal.read(job_id)
        self._claims.pop(job_id, None)

    async def wait_for_first_contact(self) -> None:
        await self._tried.wait()

    @property
    def answered_at(self) -> float:
        return self._flux.answered_at

    @property
    def searched_at(self) -> float:
        """The journal shows each job as it is made, so there is nothing to search for."""
        return (
            self._lost_at if self.outage else min(self._claims.values(), default=self.answered_at)
        )

    def on_cluster(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    # The cache of jobs

    def jobs(self, group: str) -> Sequence[Job]:
        return self._cache.of(group)

    @property
    def all_jobs(self) -> Collection[Job]:
        return self._cache.all

    @property
    def unreadable_jobs(self) -> Collection[UnreadableJob]:
        return [each for each in self._journal.unreadable.values() if each.group is not None]

    def unreadable_job(self, job_id: int) -> UnreadableJob | None:
        return self._journal.unreadable.get(job_id)

    def live_unreadable_job(self, group: str) -> UnreadableJob | None:
        return next((job for job in self.unreadable_jobs if job.live and job.group == group), None)

    def on_group(self, listener: Callable[[str], None]) -> None:
        self._cache.listeners.append(listener)

    @property
    def usage(self) -> Mapping[str, Size]:
        return self._cache.usage

    def demand(self, partition: str) -> Size:
        return Size.total(self._cache.demand.get(each, Size()) for each in partition.split(","))

    def others_wait_for(self, job: Job) -> bool:
        machines = self.nodes.inventory.machines if self.nodes.inventory else {}
        queues = {job.partition}.union(
            *(machines[n].partitions for n in job.shares if n in machines)
        )
        return any(self._cache.waiting_in[q] or self._journal.natives_waiting[q] for q in queues)

    @property
    def records(self) -> int:
        return len(self._cache.all) - self._cache.foreign

    @property
    def foreign_records(self) -> int:
        return self._cache.foreign

    # Creating, changing and ending jobs

    def _require_contact(self) -> None:
        if self.outage:
            raise NotSentError(self.outage)

    async def request(self, request: Request, meta: JobMeta) -> None:
        self._require_contact()
        if job := self.live_unreadable_job(meta.group):
            raise NotSentError(
                f"job {FLUX.job_id(job.id)} exists already, and its record {job.why}"
            )
        self._cache.add_demand(meta, 1)
        try:
            for hook in self._request_hooks:
                await hook(request, meta)
            await self._placeholders.request(request, meta)
        finally:
            self._cache.add_demand(meta, -1)

    def before_request(self, hook: RequestHook) -> None:
        self._request_hooks.append(hook)

    def _own(self, job: Job) -> FluxJob | None:
        known = self._cache.get(job.id)
        is_same = known and known.live and known.meta.nonce == job.meta.nonce
        return self._journal.jobs.get(job.id) if is_same else None

    async def update(self, job: Job, request: Request) -> UpdateResult:  # noqa: ARG002
        """Flux can change neither a job's constraints nor our record in its jobspec."""
        current = self._own(job)
        return "impossible" if current and not current.hosts else "too late"

    async def record_outcome(self, job: Job, outcome: Outcome) -> None:
        if not outcome.succeeded and self._own(job):  # the release gives the exit code
            await write_outcome(self._flux, job.id, outcome)

    async def release(self, job: Job, exit_code: int | None = None) -> None:
        self._require_contact()
        if current := self._own(job):
            await self._placeholders.release(current, exit_code)

    async def set_time_limit(self, job: Job, minutes: int) -> None:
        await self.refresh()
        if not (self._own(job) and (current := self._cache.get(job.id))):
            return
        if current.time_limit != job.time_limit:  # what was judged as a cut could now be a raise
            raise NotSentError("it has just been changed in Flux")
        updates = {"attributes.system.duration": minutes * 60.0}
        try:
            await self._flux.write("job-manager.update", {"id": job.id, "updates": updates})
        except RefusedError:
            if self._own(job):  # its end would have come before the refusal
                raise
        await self._journal.catch_up()

    async def shrink(self, job: Job, nodes: Collection[str]) -> None:
        """No node of a Flux job is `removable`."""

    def sweep_soon(self) -> None:
        """The journal shows a former leader's jobs too."""

    def wake(self) -> None:
        """Flux's schedulers run as soon as resources are freed."""

    # Direct questions

    async def read_job(self, job_id: int) -> Job | None:
        self._require_contact()
        job = await self._journal.read(job_id)
        if job is None and (unreadable := self.unreadable_job(job_id)):
            raise UnreadableError(f"the record of job {FLUX.job_id(job_id)} {unreadable.why}")
        return job

    async def refresh(self) -> None:
        self._require_contact()
        await self._journal.catch_up()

    async def final_state(self, job_id: int, nonce: str) -> str | None:
        job = await self.read_job(job_id)
        return job.state if job and job.meta.nonce == nonce and not job.live else None

    def native_jobs(self) -> NativeJobs:
        return FluxNativeJobs(Connection(self._flux.uri), self.cluster)

    async def native_progress(self, job_id: int, earlier: JobProgress | None) -> JobProgress:  # noqa: ARG002
        return JobProgress.hidden("the bridge cannot follow Flux's own jobs")

    async def limits(self, users: Collection[str]) -> Limits:  # noqa: ARG002
        self._require_contact()
        return (await self._flux.read("config.get", {}, Config)).limits

    async def adoptable_jobs(self) -> list[tuple[Job, list[str]]]:
        return []

    async def adopt(self, job: Job) -> None:
        raise NotSentError(f"job {job.id} is not one that can be adopted")
