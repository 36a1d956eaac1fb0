"""Slurm as an Allocator."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace

import structlog

from bridge.model.allocator import Amended
from bridge.model.backoff import backoff, jittered
from bridge.model.errors import NotSentError, OutcomeUnknownError, RefusedError, SlurmError
from bridge.model.job import Claim, Job, Phase, Request
from bridge.model.resources import Size
from bridge.observe import metrics
from bridge.slurmrest import archive, jobs, updates, wire
from bridge.slurmrest.comment import Owner
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.creation import Bodies, Creator
from bridge.slurmrest.fastpath import FastPath
from bridge.slurmrest.fleet import UNKNOWN_NODE, SlurmFleet
from bridge.slurmrest.replies import NoRouteError
from bridge.slurmrest.tracker import Tracker

log = structlog.get_logger()

ACCESS_DENIED = 2002
_ALREADY_DONE = 2021
_UNKNOWN_GROUP = 2164

# Together these make the budget of reads at rest: about 12 a second.
_POLL_WAITING, _POLL_IDLE, _POLL_A_JOB = 0.15, 1.0, 50e-6
_REREAD = 0.2
_SURVEY, _SURVEY_SOON = 10.0, 0.25
_TICK = 1.0
_LIVELY = 60.0  # so long after a native job has changed, another may have come since any poll


class SlurmAllocator:
    def __init__(
        self, slurm: Connection, owner: Owner, *, fast_path: bool, sweep_seconds: float
    ) -> None:
        self._slurm = slurm
        self._owner = owner
        self._fast_path_is_on = fast_path
        self._sweep_seconds = sweep_seconds
        self._tracker = Tracker(slurm, owner)
        self._ledger = self._tracker.ledger
        self._listeners: list[Callable[[], None]] = []
        self.fleet = SlurmFleet(
            slurm, owner.mark, self._our_usage, self._catch_up, fast_path=fast_path
        )
        self.fleet.listeners.append(self._announce)
        self._fast = FastPath(self._tracker, self.fleet)
        self._refreshing = asyncio.Lock()
        self._creator = Creator(slurm, self._tracker, self._outage)
        self._swept = False
        self._job_queued = asyncio.Event()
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
        return self._tracker.searched_at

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
    def records(self) -> int:
        return self._tracker.records + self._creator.refusals

    def sweep_soon(self) -> None:
        self._swept = False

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
        body = {"admin_comment": self._owner.write(job.claim)}
        await self._slurm.call("POST", "job/", wire.Updated, item=job.id, body=body)
        await self._tracker.read(job.id)

    async def observe(self, job_id: int) -> Job | None:
        return await self._tracker.read(job_id)

    async def request(self, request: Request, claim: Claim) -> None:
        comment = self._owner.write(claim)
        external = self._slurm.can.external_jobs
        bodies = [jobs.describe(each, comment, external=external) for each in request.components]
        began = time.monotonic()
        try:
            if not await self._allocate(request, bodies[0]):
                with self._fast.queueing():
                    await self._submit(request, bodies)
        except OutcomeUnknownError:
            self._tracker.search(began)
            if request.rescues:  # a Slurm that has lost jobs reuses their ids, so none looks new
                self.sweep_soon()
            raise

    @property
    def _fast_path(self) -> bool:
        return self._fast_path_is_on and self._slurm.can.external_jobs

    @property
    def _poll_gap(self) -> float:
        """A long list is dear to slurmrestd, and so is asked for less often."""
        return min(_POLL_IDLE, max(_POLL_WAITING, self._tracker.listed * _POLL_A_JOB))

    async def _look_for_rivals(self) -> None:
        now, changed_at = time.monotonic(), self._tracker.natives_changed_at
        lively = changed_at and now - changed_at < _LIVELY and self._poll_gap == _POLL_WAITING
        if lively or now - self._tracker.polled_at > 2 * self._poll_gap:
            await self._tracker.poll()
        await self._survey_if_due()

    async def _allocate(self, request: Request, body: Mapping[str, object]) -> bool:
        # Without `immediate`, the call would block until the job starts.
        allocate = functools.partial(self._create, "allocate", [{**body, "immediate": True}])
        return self._fast_path and await self._fast.attempt(
            request, self._look_for_rivals, allocate
        )

    async def _submit(self, request: Request, bodies: Bodies) -> None:
        named = request.user and not request.user.isdecimal() and self._slurm.can.group_names
        try:
            # A job with no group gets SlurmUser's. Most users have a group of their own name.
            if named and not request.group:
                try:
                    grouped = [{**body, "group_id": request.user} for body in bodies]
                    return await self._create("submit", grouped)
                except RefusedError as error:
                    if error.code != _UNKNOWN_GROUP:
                        raise
            return await self._create("submit", bodies)
        except RefusedError as error:
            if error.code == UNKNOWN_NODE:  # one that we exclude has just been deleted
                with contextlib.suppress(SlurmError):
                    await self.fleet.survey()
            if error.code == ACCESS_DENIED:
                hint = "is the bridge's token that of SlurmUser or another Slurm admin?"
                raise RefusedError(f"{error} ({hint})", error.code) from None
            raise
        finally:
            self._note_queued()

    def _note_queued(self) -> None:
        self._fast.note_queued()
        self._job_queued.set()

    async def _create(
        self, path: str, bodies: Bodies, wanted: Callable[[], bool] = lambda: True
    ) -> None:
        job_id, found = await self._creator.create(path, bodies, wanted)
        if found and found.phase is Phase.PENDING:  # even an allocate, if over a partition's limit
            self._note_queued()
        if found is None:
            # We could never find it again, so it must not stay.
            await self._cancel(job_id)
            raise RefusedError(
                "Slurm dropped the job's admin_comment; see its job_submit plugin", 0
            )

    async def amend(self, job: Job, request: Request) -> Amended:
        return await updates.amend(self._slurm, self._tracker, self._owner, job, request)

    async def _cancel(self, name: str | int) -> None:
        reply = await self._slurm.call("DELETE", "job/", wire.Cancelled, item=name)
        for status in reply.status:  # a failure comes with 200 too
            if status.error.code not in (0, _ALREADY_DONE):
                raise RefusedError(status.error.message, status.error.code)

    async def release(self, job: Job) -> None:
        cancelled = False
        if job.sluid:  # it names this job alone, but not every Slurm takes one here
            with contextlib.suppress(RefusedError):
                await self._cancel(job.sluid)
                cancelled = True
        if not cancelled:
            current = await self._tracker.read(job.id)
            if current is None or current.claim.nonce != job.claim.nonce:
                return
            await self._cancel(job.id)
        now = time.monotonic()
        ended = replace(job, phase=Phase.ENDED, state="CANCELLED", read_at=now)
        self._tracker.believe(job.id, ended, now)

    async def run(self) -> None:
        """Keep in touch with Slurm until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._poll_forever())
            tasks.create_task(self._every(_REREAD, self._tracker.reread))
            tasks.create_task(self._every(_TICK, self._survey_if_due))
            tasks.create_task(self._every(self._sweep_seconds, self._tracker.sweep))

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
        wanted = self._fast_path and self._fast.wants_a_survey
        if time.monotonic() - self.fleet.surveyed_at > (_SURVEY_SOON if wanted else _SURVEY):
            await self.fleet.survey()

    async def _poll_forever(self) -> None:
        failures, discovered = 0, False
        while True:
            try:
                if not discovered:
                    await self._slurm.discover()
                    discovered = True
                if not self._swept:
                    await self._tracker.sweep()
                    self._swept = True
                await self._tracker.poll()
                if self.trouble:
                    await self.fleet.survey()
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
        self._job_queued.clear()
        await asyncio.sleep(_POLL_WAITING)
        for _ in range(round(self._poll_gap / _POLL_WAITING) - 1):
            with contextlib.suppress(SlurmError):  # the poll reports any trouble
                await self._tracker.glance()
            await asyncio.sleep(_POLL_WAITING)
        if not (phases[Phase.PENDING] or phases[Phase.STARTING]):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_IDLE - self._poll_gap):
                    await self._job_queued.wait()
