"""Slurm's Backend. It wires the parts of this package together, and runs the polling loops."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import structlog

from bridge.formats.signature import Signer
from bridge.model.backend import RequestHook, UpdateResult
from bridge.model.backoff import backoff, jittered
from bridge.model.errors import BackendError, NotSentError, OutcomeUnknownError
from bridge.model.job import Job, JobMeta, Phase, Request, UnreadableJob
from bridge.model.job_progress import JobProgress
from bridge.model.limits import Limits
from bridge.model.native_job import NativeJobs
from bridge.model.outcome import Outcome
from bridge.model.ownership import Owner
from bridge.model.resources import Size
from bridge.model.wording import SLURM
from bridge.observe import metrics
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.replies import NoRouteError
from bridge.slurmrest.jobs import accounting, native, take_over, update
from bridge.slurmrest.jobs.accounting_writer import AccountingWriter
from bridge.slurmrest.jobs.cancel import Canceller
from bridge.slurmrest.jobs.outcome import write_outcome
from bridge.slurmrest.jobs.shrink import Shrinker, with_no_kill
from bridge.slurmrest.jobs.time_limit import set_time_limit
from bridge.slurmrest.jobs.wake_scheduler import SchedulerWaker
from bridge.slurmrest.limits import read_limits
from bridge.slurmrest.nodes.slurm_nodes import SlurmNodes
from bridge.slurmrest.submit.creator import JobCreator
from bridge.slurmrest.submit.requester import Requester
from bridge.slurmrest.submit.tenant_jobs import TenantJobs
from bridge.slurmrest.tracking.native_jobs import SlurmNativeJobs
from bridge.slurmrest.tracking.native_queue import READ_GAP, NativeQueue
from bridge.slurmrest.tracking.periodic import repeat
from bridge.slurmrest.tracking.sweeper import Sweeper
from bridge.slurmrest.tracking.tracker import Tracker

log = structlog.get_logger()


# Together these make the budget of reads at rest: about 12 a second.
_POLL_WAITING, _POLL_IDLE, _POLL_PER_JOB = 0.15, 1.0, 50e-6
_PASS_SECONDS = 0.015  # the time that a short scheduling pass takes
_REFRESH_SECONDS = 0.2
_NODE_READ_SECONDS = 10.0
_TICK = 1.0
_NATIVES_ACTIVE_SECONDS = (
    60.0  # so long after a native job has changed, another may have come since any poll
)


def _until_next_poll() -> float:
    """slurmctld begins its passes on the whole second, so one poll comes just after that."""
    until_pass = 1 - (time.time() - _PASS_SECONDS) % 1
    return until_pass if until_pass < 1.3 * _POLL_WAITING else _POLL_WAITING


class SlurmBackend:
    wording = SLURM

    def __init__(
        self,
        slurm: Connection,
        owner: Owner,
        *,
        fast_path: bool,
        sweep_seconds: float,
        signing_key: bytes | None = None,
        shrink_gangs: bool = True,
    ) -> None:
        """Tenants get the fast path only with a `signing_key`."""
        self.cluster = slurm.cluster
        self._slurm = slurm
        self._owner = owner
        self._tracker = Tracker(slurm, owner)
        self._cache = self._tracker.cache
        self._native_queue = NativeQueue(slurm, self._tracker)
        self._listeners: list[Callable[[], None]] = []
        self.nodes = SlurmNodes(
            slurm, owner.mark, self._our_usage, self._catch_up, fast_path=fast_path
        )
        self.nodes.listeners.append(self._announce)
        self._refreshing = asyncio.Lock()
        self._creator = JobCreator(slurm, self._tracker, self._known_outage)
        self._canceller = Canceller(slurm)
        self._tenants = TenantJobs(slurm, self._tracker, owner, self._canceller)
        # With one key, a user's copy of a job would pass for the original in another cluster.
        self._tenants.signer = Signer(signing_key + self.cluster.encode()) if signing_key else None
        self._requester = Requester(
            slurm, owner, self._tracker, self.nodes, self._creator, self._tenants, self._canceller,
            self._poll_if_due, fast_path=fast_path,
        )  # fmt: skip
        self._shrink_gangs = shrink_gangs
        self._shrinker = Shrinker(slurm, self._tracker, self.nodes)
        self._accounting = AccountingWriter(slurm, owner)
        self._sweeper = Sweeper(self._sweep, sweep_seconds)
        self._waker = SchedulerWaker(slurm, self._tracker, self.nodes, self.refresh)
        self._tracker.on_long_pass = self._tenants.on_release = self.wake
        self._tracker.on_other_job = self._on_other_job
        self._request_hooks: list[RequestHook] = []
        self._tried = asyncio.Event()  # set once the first contact has succeeded or failed
        self.outage: str | None = "not reached yet"

    async def wait_for_first_contact(self) -> None:
        await self._tried.wait()

    def _known_outage(self) -> str | None:
        return self.outage if self._tried.is_set() else None

    def _our_usage(self) -> Mapping[str, Size]:
        return dict(self._cache.usage)

    async def _catch_up(self) -> bool:
        all_read = await self._tracker.in_flight.await_reads()
        if self._cache.phases[Phase.PENDING]:
            await self._tracker.poll()
        return all_read

    @property
    def answered_at(self) -> float:
        return self._tracker.polled_at

    @property
    def searched_at(self) -> float:
        return min(self._tracker.searched_at, self._sweeper.complete_until)

    def on_group(self, listener: Callable[[str], None]) -> None:
        self._cache.listeners.append(listener)

    def on_cluster(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def _announce(self) -> None:
        for listener in self._listeners:
            listener()

    def jobs(self, group: str) -> Sequence[Job]:
        return self._cache.of(group)

    @property
    def all_jobs(self) -> Collection[Job]:
        return self._tracker.all

    @property
    def unreadable_jobs(self) -> Collection[UnreadableJob]:
        return self._tracker.unreadable.ours

    def unreadable_job(self, job_id: int) -> UnreadableJob | None:
        return self._tracker.unreadable.get(job_id)

    def live_unreadable_job(self, group: str) -> UnreadableJob | None:
        return self._tracker.unreadable.live_of(group)

    @property
    def records(self) -> int:
        return self._tracker.records + self._creator.refusals - self.foreign_records

    @property
    def foreign_records(self) -> int:
        return self._cache.foreign

    @property
    def usage(self) -> Mapping[str, Size]:
        return self._cache.usage

    def demand(self, partition: str) -> Size:
        names, sums = set(partition.split(",")), self._cache.demand.items()
        return Size.total(size for each, size in sums if not names.isdisjoint(each.split(",")))

    def others_wait_for(self, job: Job) -> bool:
        machines = self.nodes.inventory.machines if self.nodes.inventory else {}
        shared = (machines[name].partitions for name in job.shares if name in machines)
        partitions = set(job.partition.split(",")).union(*shared)
        ours_wait = any(self._cache.waiting_in[name] for name in partitions)
        return ours_wait or self._native_queue.may_wait_in(partitions)

    def sweep_soon(self) -> None:
        self._sweeper.soon()

    def wake(self) -> None:
        self._waker.wake()

    def _on_other_job(self, job: wire.Job) -> None:
        if self._tenants.is_unclaimed(job):
            self.sweep_soon()

    async def _sweep(self) -> None:
        signed = list[wire.Job]()

        def visit(job: wire.Job) -> None:
            if not self._tracker.polled_at:
                self._accounting.resume(job)
            if self._tenants.signature_of(job):
                signed.append(job.model_copy(update={"job_resources": None}))

        await self._tracker.sweep(visit)
        if any(map(self._tenants.is_unclaimed, signed)):
            if self.nodes.inventory is None:
                await self.nodes.refresh()
            age = self.nodes.inventory.min_job_age if self.nodes.inventory else 0
            if not await self._tenants.cancel_unclaimed(signed, age):
                self.sweep_soon()

    async def refresh(self) -> None:
        asked_at = time.monotonic()
        async with self._refreshing:  # however many ask, the budget of reads holds
            if self._tracker.polled_at <= asked_at:
                await asyncio.sleep(self._tracker.polled_at + self._poll_gap - time.monotonic())
                await self._tracker.poll()

    async def final_state(self, job_id: int, nonce: str) -> str | None:
        return await accounting.final_state(self._slurm, self._owner, job_id, nonce)

    def native_jobs(self) -> NativeJobs:
        return SlurmNativeJobs(self._slurm, self._tracker)

    async def native_progress(self, job_id: int, earlier: JobProgress | None) -> JobProgress:
        return await native.progress(self._slurm, job_id, earlier)

    async def limits(self, users: Collection[str]) -> Limits:
        return await read_limits(self._slurm, users)

    async def adoptable_jobs(self) -> list[tuple[Job, list[str]]]:
        return await take_over.adoptable_jobs(self._slurm)

    async def adopt(self, job: Job) -> None:
        await take_over.adopt(self._slurm, self._owner, job)
        await self._tracker.read(job.id)

    async def read_job(self, job_id: int) -> Job | None:
        return await self._tracker.read(job_id)

    def before_request(self, hook: RequestHook) -> None:
        self._request_hooks.append(hook)

    async def request(self, request: Request, meta: JobMeta) -> None:
        if job := self.live_unreadable_job(meta.group):
            raise NotSentError(f"job {job.id} exists already, and its record {job.why}")
        if self._shrink_gangs:
            meta = with_no_kill(meta, request, self.nodes.inventory)
        self._cache.add_demand(meta, 1)
        began = time.monotonic()
        try:
            for hook in self._request_hooks:
                await hook(request, meta)
            await self._requester.request(request, meta)
        except OutcomeUnknownError:
            self._tracker.search(began)
            self.sweep_soon()  # a Slurm that has lost jobs reuses their ids, so none may look new
            raise
        finally:
            self._cache.add_demand(meta, -1)

    @property
    def _poll_gap(self) -> float:
        """A long list is costly for slurmrestd, and so is asked for less often."""
        return min(_POLL_IDLE, max(_POLL_WAITING, self._tracker.listed * _POLL_PER_JOB))

    async def _poll_if_due(self) -> None:
        now, changed_at = time.monotonic(), self._tracker.natives_changed_at
        natives_active = (
            changed_at
            and now - changed_at < _NATIVES_ACTIVE_SECONDS
            and self._poll_gap == _POLL_WAITING
        )
        if natives_active or now - self._tracker.polled_at > 2 * self._poll_gap:
            await self._tracker.poll()

    async def update(self, job: Job, request: Request) -> UpdateResult:
        return await update.update_job(self._slurm, self._tracker, self._owner, job, request)

    async def set_time_limit(self, job: Job, minutes: int) -> None:
        await set_time_limit(self._slurm, self._tracker, job, minutes)

    async def shrink(self, job: Job, nodes: Collection[str]) -> None:
        await self._shrinker.shrink(job, nodes)

    async def record_outcome(self, job: Job, outcome: Outcome) -> None:
        if job.live:
            await write_outcome(self._slurm, self._tracker, self._owner, job, outcome)
        self._accounting.add(job.sluid, job.meta.nonce, outcome)

    async def release(self, job: Job, exit_code: int | None = None) -> None:  # noqa: ARG002
        async def is_same_job() -> bool:
            return await self._tracker.reread(job) is not None

        if not await self._canceller.cancel(job.id, job.sluid, is_same_job):
            return
        now = time.monotonic()
        ended = replace(job, phase=Phase.ENDED, state="CANCELLED", read_at=now)
        self._tracker.store(job.id, ended, now)
        self.wake()  # for its nodes, or for the jobs that it kept waiting behind it

    async def run(self) -> None:
        """Keep in touch with Slurm until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._poll_forever())
            tasks.create_task(
                repeat(self._tracker.refresh_next, self._has_contact, lambda _: _REFRESH_SECONDS)
            )
            tasks.create_task(repeat(self._read_nodes_if_due, self._has_contact, lambda _: _TICK))
            tasks.create_task(
                repeat(self.nodes.read_maintenance_if_due, self._has_contact, lambda _: _TICK)
            )
            tasks.create_task(
                repeat(self._native_queue.read_next, self._has_contact, lambda _: READ_GAP)
            )
            tasks.create_task(self._sweeper.run(self._has_contact))
            tasks.create_task(self._waker.run())
            tasks.create_task(self._accounting.run())

    def _has_contact(self) -> bool:
        return self.outage is None

    async def _read_nodes_if_due(self) -> None:
        if time.monotonic() - self.nodes.read_at > _NODE_READ_SECONDS:
            await self.nodes.refresh()

    async def _poll_forever(self) -> None:
        failures, discovered, swept = 0, False, False
        while True:
            try:
                if not discovered:
                    await self._slurm.discover()
                    discovered = True
                if not swept:
                    await self._sweep()
                    swept = True
                await self._tracker.poll()
                if self.outage:
                    await self.nodes.refresh()
            except BackendError as error:
                failures += 1
                discovered &= not isinstance(error, NoRouteError)  # an upgrade drops old versions
                # One broken connection is no outage, and would make every waiting pod say so.
                if self.outage or failures > 1 or isinstance(error, NotSentError):
                    self._report(str(error))
                await asyncio.sleep(jittered(backoff(failures, 0.25, 5)))
            else:
                failures = 0
                self._report(None)
                await self._pause()

    def _report(self, outage: str | None) -> None:
        self._tried.set()
        metrics.SLURM_UP.set(outage is None)
        if outage != self.outage:
            self.outage = outage
            if outage:
                log.error("cannot use Slurm; will keep trying", error=outage)
            else:
                log.info("following Slurm", jobs=sum(job.live for job in self._tracker.all))
            self._announce()

    async def _pause(self) -> None:
        phases = self._cache.phases
        for phase in set(Phase) - {Phase.ENDED}:
            metrics.JOBS.labels(phase.name.lower()).set(phases[phase])
        self._requester.job_queued.clear()
        await asyncio.sleep(_until_next_poll())
        for _ in range(round(self._poll_gap / _POLL_WAITING) - 1):
            with contextlib.suppress(BackendError):  # the poll reports any outage
                await self._tracker.poll_newest()
            await asyncio.sleep(_until_next_poll())
        if not (phases[Phase.PENDING] or phases[Phase.STARTING]):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_IDLE - self._poll_gap):
                    await self._requester.job_queued.wait()
