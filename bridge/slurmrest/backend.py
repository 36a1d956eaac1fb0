"""Slurm as an Allocator."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace

import structlog

from bridge.formats.signature import Signer
from bridge.model.backend import Amended
from bridge.model.backoff import backoff, jittered
from bridge.model.errors import NotSentError, OutcomeUnknownError, RefusedError, SlurmError
from bridge.model.job import Job, JobMeta, Phase, Request, UnreadableJob
from bridge.model.resources import Size
from bridge.observe import metrics
from bridge.slurmrest import archive, updates, wire
from bridge.slurmrest.as_tenant import TenantJobs
from bridge.slurmrest.cancels import Canceller
from bridge.slurmrest.comment import Owner
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.creation import Creator
from bridge.slurmrest.nodes import SlurmNodes
from bridge.slurmrest.replies import NoRouteError
from bridge.slurmrest.requester import Requester
from bridge.slurmrest.sweeper import Sweeper
from bridge.slurmrest.tracker import Tracker
from bridge.slurmrest.wake import Waker

log = structlog.get_logger()


# Together these make the budget of reads at rest: about 12 a second.
_POLL_WAITING, _POLL_IDLE, _POLL_A_JOB = 0.15, 1.0, 50e-6
_PASS_SECONDS = 0.015  # the time that a short scheduling pass takes
_REREAD = 0.2
_SURVEY = 10.0
_TICK = 1.0
_LIVELY = 60.0  # so long after a native job has changed, another may have come since any poll


def _until_next_look() -> float:
    """slurmctld begins its passes on the whole second, so one look comes just after that."""
    until_pass = 1 - (time.time() - _PASS_SECONDS) % 1
    return until_pass if until_pass < 1.3 * _POLL_WAITING else _POLL_WAITING


class SlurmBackend:
    def __init__(
        self, slurm: Connection, owner: Owner, *, fast_path: bool, sweep_seconds: float
    ) -> None:
        self._slurm = slurm
        self._owner = owner
        self._tracker = Tracker(slurm, owner)
        self._ledger = self._tracker.ledger
        self._listeners: list[Callable[[], None]] = []
        self.nodes = SlurmNodes(
            slurm, owner.mark, self._our_usage, self._catch_up, fast_path=fast_path
        )
        self.nodes.listeners.append(self._announce)
        self._refreshing = asyncio.Lock()
        self._creator = Creator(slurm, self._tracker, self._outage)
        self._canceller = Canceller(slurm)
        self._tenants = TenantJobs(slurm, self._tracker, owner, self._canceller)
        self._requester = Requester(
            slurm, owner, self._tracker, self.nodes, self._creator, self._tenants, self._canceller,
            self._poll_if_due, fast_path=fast_path,
        )  # fmt: skip
        self._sweeper = Sweeper(self._sweep, sweep_seconds)
        self._waker = Waker(slurm, self._tracker, self.nodes, self.refresh)
        self._tracker.on_long_pass = self._tenants.on_release = self.wake
        self._tracker.on_stranger = self._on_stranger
        self.before_request: Callable[[Request, JobMeta], Awaitable[None]] | None = None
        self.tried = asyncio.Event()  # set once the first contact has succeeded or failed
        self.trouble: str | None = "not reached yet"

    def _outage(self) -> str | None:
        return self.trouble if self.tried.is_set() else None

    def _our_usage(self) -> Mapping[str, Size]:
        return dict(self._ledger.usage)

    async def _catch_up(self) -> bool:
        all_read = await self._tracker.nursery.await_reads()
        if self._ledger.phases[Phase.PENDING]:
            await self._tracker.poll()
        return all_read

    @property
    def searched_at(self) -> float:
        return min(self._tracker.searched_at, self._sweeper.complete_until)

    def on_group(self, listener: Callable[[str], None]) -> None:
        self._ledger.listeners.append(listener)

    def on_cluster(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def _announce(self) -> None:
        for listener in self._listeners:
            listener()

    def jobs(self, group: str) -> Sequence[Job]:
        return self._ledger.of(group)

    @property
    def every_job(self) -> Collection[Job]:
        return self._tracker.all

    @property
    def unreadable_jobs(self) -> Collection[UnreadableJob]:
        return self._tracker.unreadable.all

    @property
    def records(self) -> int:
        return self._tracker.records + self._creator.refusals - self.foreign_records

    @property
    def foreign_records(self) -> int:
        return self._ledger.foreign

    @property
    def usage(self) -> Mapping[str, Size]:
        return self._ledger.usage

    def demand(self, partition: str) -> Size:
        names, sums = set(partition.split(",")), self._ledger.demand.items()
        return Size.total(size for each, size in sums if not names.isdisjoint(each.split(",")))

    def sweep_soon(self) -> None:
        self._sweeper.soon()

    def sign_with(self, key: bytes | None) -> None:
        """Tenants get the fast path once there is a key, which must outlast the process."""
        self._tenants.signer = Signer(key) if key else None

    def wake(self) -> None:
        self._waker.wake()

    def _on_stranger(self, job: wire.Job) -> None:
        if self._tenants.is_unclaimed(job):
            self.sweep_soon()

    async def _sweep(self) -> None:
        signed = list[wire.Job]()

        def visit(job: wire.Job) -> None:
            if self._tenants.signature_of(job):
                signed.append(job.model_copy(update={"job_resources": None}))

        await self._tracker.sweep(visit)
        if any(map(self._tenants.is_unclaimed, signed)):
            if self.nodes.inventory is None:
                await self.nodes.survey()
            age = self.nodes.inventory.min_job_age if self.nodes.inventory else 0
            if not await self._tenants.cancel_unclaimed(signed, age):
                self.sweep_soon()

    async def refresh(self) -> None:
        asked_at = time.monotonic()
        async with self._refreshing:  # however many ask, the budget of reads holds
            if self._tracker.polled_at <= asked_at:
                await asyncio.sleep(self._tracker.polled_at + self._poll_gap - time.monotonic())
                await self._tracker.poll()

    async def fate(self, job_id: int, nonce: str) -> str | None:
        return await archive.fate(self._slurm, self._owner, job_id, nonce)

    async def inheritance(self) -> list[tuple[Job, list[str]]]:
        return await archive.inheritance(self._slurm)

    async def adopt(self, job: Job) -> None:
        body = {"admin_comment": self._owner.write(job.meta)}
        await self._slurm.call("POST", "job/", wire.Updated, item=job.id, body=body)
        await self._tracker.read(job.id)

    async def observe(self, job_id: int) -> Job | None:
        return await self._tracker.read(job_id)

    async def request(self, request: Request, meta: JobMeta) -> None:
        for job in self.unreadable_jobs:
            if job.live and job.group == meta.group:
                raise NotSentError(f"job {job.id} exists already, and its record {job.why}")
        self._ledger.add_demand(meta, 1)
        began = time.monotonic()
        try:
            if self.before_request:
                await self.before_request(request, meta)
            await self._requester.request(request, meta)
        except OutcomeUnknownError:
            self._tracker.search(began)
            self.sweep_soon()  # a Slurm that has lost jobs reuses their ids, so none may look new
            raise
        finally:
            self._ledger.add_demand(meta, -1)

    @property
    def _poll_gap(self) -> float:
        """A long list is dear to slurmrestd, and so is asked for less often."""
        return min(_POLL_IDLE, max(_POLL_WAITING, self._tracker.listed * _POLL_A_JOB))

    async def _poll_if_due(self) -> None:
        now, changed_at = time.monotonic(), self._tracker.natives_changed_at
        lively = changed_at and now - changed_at < _LIVELY and self._poll_gap == _POLL_WAITING
        if lively or now - self._tracker.polled_at > 2 * self._poll_gap:
            await self._tracker.poll()

    async def amend(self, job: Job, request: Request) -> Amended:
        return await updates.amend(self._slurm, self._tracker, self._owner, job, request)

    async def release(self, job: Job) -> None:
        cancelled = False
        if job.sluid:  # it names this job alone, but not every Slurm takes one here
            with contextlib.suppress(RefusedError):
                await self._canceller.cancel(job.id, job.sluid)
                cancelled = True
        if not cancelled:
            current = await self._tracker.read(job.id)
            if current is None or current.meta.nonce != job.meta.nonce:
                return
            await self._canceller.cancel(job.id)
        now = time.monotonic()
        ended = replace(job, phase=Phase.ENDED, state="CANCELLED", read_at=now)
        self._tracker.believe(job.id, ended, now)
        self.wake()  # for its nodes, or for the jobs that it kept waiting behind it

    async def run(self) -> None:
        """Keep in touch with Slurm until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._poll_forever())
            tasks.create_task(self._every(_REREAD, self._tracker.reread))
            tasks.create_task(self._every(_TICK, self._survey_if_due))
            tasks.create_task(self._sweeper.run(lambda: self.trouble is None))
            tasks.create_task(self._waker.run())

    async def _every(self, seconds: float, step: Callable[[], Awaitable[None]]) -> None:
        failures = 0
        while True:
            await asyncio.sleep(max(seconds, backoff(failures, 1, 30) if failures else 0))
            if self.trouble is None:
                try:
                    await step()
                    failures = 0
                except SlurmError as error:
                    failures += 1
                    log.warning("a read of Slurm failed", error=str(error))

    async def _survey_if_due(self) -> None:
        if time.monotonic() - self.nodes.surveyed_at > _SURVEY:
            await self.nodes.survey()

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
                if self.trouble:
                    await self.nodes.survey()
            except SlurmError as error:
                failures += 1
                discovered &= not isinstance(error, NoRouteError)  # an upgrade drops old versions
                # One broken connection is no outage, and would make every waiting pod say so.
                if self.trouble or failures > 1 or isinstance(error, NotSentError):
                    self._report(str(error))
                await asyncio.sleep(jittered(backoff(failures, 0.25, 5)))
            else:
                failures = 0
                self._report(None)
                await self._pause()

    def _report(self, trouble: str | None) -> None:
        self.tried.set()
        metrics.SLURM_UP.set(trouble is None)
        if trouble != self.trouble:
            self.trouble = trouble
            if trouble:
                log.error("cannot use Slurm; will keep trying", error=trouble)
            else:
                log.info("following Slurm", jobs=sum(job.live for job in self._tracker.all))
            self._announce()

    async def _pause(self) -> None:
        phases = self._ledger.phases
        for phase in set(Phase) - {Phase.ENDED}:
            metrics.JOBS.labels(phase.name.lower()).set(phases[phase])
        self._requester.job_queued.clear()
        await asyncio.sleep(_until_next_look())
        for _ in range(round(self._poll_gap / _POLL_WAITING) - 1):
            with contextlib.suppress(SlurmError):  # the poll reports any trouble
                await self._tracker.glance()
            await asyncio.sleep(_until_next_look())
        if not (phases[Phase.PENDING] or phases[Phase.STARTING]):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_IDLE - self._poll_gap):
                    await self._requester.job_queued.wait()
