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
from bridge.slurmrest.as_tenant import TenantJobs
from bridge.slurmrest.cancels import FIRST_FEDERATED_ID, Canceller
from bridge.slurmrest.comment import Owner
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.creation import Bodies, Creator, DiscardedError
from bridge.slurmrest.fastpath import FastPath
from bridge.slurmrest.fleet import UNKNOWN_NODE, SlurmFleet
from bridge.slurmrest.replies import NoRouteError
from bridge.slurmrest.signature import Signer
from bridge.slurmrest.sweeper import Sweeper
from bridge.slurmrest.tracker import Tracker
from bridge.slurmrest.wake import Waker

log = structlog.get_logger()

ACCESS_DENIED = 2002
_UNKNOWN_GROUP = 2164

# Together these make the budget of reads at rest: about 12 a second.
_POLL_WAITING, _POLL_IDLE, _POLL_A_JOB = 0.15, 1.0, 50e-6
_REREAD = 0.2
_SURVEY, _SURVEY_SOON = 10.0, 0.25
_TICK = 1.0
_FEDERATED = "this cluster is in a federation, whose jobs slurmrestd cannot read"
_FEDERATED_SECONDS = 600
_LIVELY = 60.0  # so long after a native job has changed, another may have come since any poll


class SlurmAllocator:
    def __init__(
        self, slurm: Connection, owner: Owner, *, fast_path: bool, sweep_seconds: float
    ) -> None:
        self._slurm = slurm
        self._owner = owner
        self._fast_path_is_on = fast_path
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
        self._canceller = Canceller(slurm)
        self._tenants = TenantJobs(slurm, self._tracker, owner, self._canceller)
        self._sweeper = Sweeper(self._sweep, sweep_seconds)
        self._waker = Waker(slurm, self._tracker, self.fleet, self.refresh)
        self._tracker.on_long_pass = self.wake
        self._tracker.on_stranger = self._on_stranger
        self._federated_until = 0.0
        self._requested = Size()
        self.before_request: Callable[[Request, Claim], Awaitable[None]] | None = None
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
    def records(self) -> int:
        return self._tracker.records + self._creator.refusals

    @property
    def usage(self) -> Mapping[str, Size]:
        return self._ledger.usage

    @property
    def demand(self) -> Size:
        return self._ledger.demand + self._requested

    def sweep_soon(self) -> None:
        self._sweeper.soon()

    def sign_with(self, key: bytes) -> None:
        """Tenants get the fast path once there is a key, which must outlast the process."""
        self._tenants.signer = Signer(key)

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
            if self.fleet.inventory is None:
                await self.fleet.survey()
            age = self.fleet.inventory.min_job_age if self.fleet.inventory else 0
            if await self._tenants.cancel_unclaimed(signed, age):
                self.wake()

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
        self._requested += (demand := claim.demand)
        try:
            if self.before_request:
                await self.before_request(request, claim)
            await self._request(request, claim)
        finally:
            self._requested -= demand

    async def _request(self, request: Request, claim: Claim) -> None:
        comment = self._owner.write(claim)
        external = self._slurm.can.external_jobs
        bodies = [jobs.describe(each, comment, external=external) for each in request.components]
        began = time.monotonic()
        try:
            if not await self._allocate(request, claim, bodies[0]):
                with self._fast.queueing(request):
                    await self._submit(request, bodies)
        except OutcomeUnknownError:
            self._tracker.search(began)
            self.sweep_soon()  # a Slurm that has lost jobs reuses their ids, so none may look new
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
        if self._fast.wants_a_survey and now - self.fleet.surveyed_at > _SURVEY_SOON:
            await self.fleet.survey()

    async def _allocate(self, request: Request, claim: Claim, body: Mapping[str, object]) -> bool:
        if not self._fast_path or (request.user and not self._tenants.signer):
            return False
        body = {**body, "immediate": True}  # or the call would block until the job starts
        if user := request.user:
            allocate = functools.partial(self._allocate_as, user, claim, body)
        else:
            allocate = functools.partial(self._create, "allocate", [body])
        return await self._fast.attempt(request, self._look_for_rivals, allocate)

    async def _allocate_as(
        self, user: str, claim: Claim, body: Mapping[str, object], wanted: Callable[[], bool]
    ) -> Phase:
        read = functools.partial(self._tenants.claim, user=user, claim=claim)
        self._tenants.in_flight.add(claim.nonce)
        try:
            return await self._create(
                "allocate", [self._tenants.signed(body, claim)], wanted, read, user
            )
        finally:
            self._tenants.in_flight.remove(claim.nonce)

    async def _submit(self, request: Request, bodies: Bodies) -> Phase:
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
                hint = "is the bridge's token that of SlurmUser or root?"
                raise RefusedError(f"{error} ({hint})", error.code) from None
            raise

    async def _create(
        self,
        path: str,
        bodies: Bodies,
        wanted: Callable[[], bool] = lambda: True,
        read: Callable[[int], Awaitable[Job | None]] | None = None,
        user: str | None = None,
    ) -> Phase:
        async def read_or_cancel(job_id: int) -> Job:
            if job_id >= FIRST_FEDERATED_ID:
                self._federated_until, why = time.monotonic() + _FEDERATED_SECONDS, _FEDERATED
            elif found := await (read or self._tracker.read)(job_id):
                return found
            else:
                why = "Slurm dropped the job's admin_comment; see its job_submit plugin"
            await self._canceller.cancel(job_id)  # we could never find it again
            raise DiscardedError(why, 0)

        if time.monotonic() < self._federated_until:
            raise RefusedError(_FEDERATED, 0)
        job = await self._creator.create(path, bodies, wanted, read_or_cancel, user)
        if job.phase is Phase.PENDING:
            self._job_queued.set()
        return job.phase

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
            if current is None or current.claim.nonce != job.claim.nonce:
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
        if time.monotonic() - self.fleet.surveyed_at > _SURVEY:
            await self.fleet.survey()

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
