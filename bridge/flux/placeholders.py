"""Creates, starts and ends our jobs."""

import asyncio
import contextlib
import errno
import pwd
import signal
import time
from collections.abc import Callable
from typing import Literal

import structlog

from bridge.flux import jobspec, wire
from bridge.flux.connection import Connection, FluxRefusedError
from bridge.flux.eventlog import FluxJob
from bridge.flux.journal import Journal
from bridge.flux.nodes import FluxNodes
from bridge.formats import flux_ids
from bridge.model.errors import BackendError, NotSentError, OutcomeUnknownError, RefusedError
from bridge.model.job import JobMeta, Request
from bridge.model.ownership import Owner
from bridge.observe import metrics

log = structlog.get_logger()

Executor = Literal["auto", "test", "sleep"]

_ALLOCATION_SECONDS = 0.1  # a job that has room is allocated by then, and spares its pods a write
_ALLOCATION_WAITS = 15
_EXECUTOR_SECONDS = 0.01  # the job manager commits the allocation first, on this timer
_UNHURRIED_SECONDS = 0.1
_START_SECONDS = 1
_END_SECONDS = 5
_MAX_USER = 2**32 - 2


def _user_id(name: str) -> int:
    if name.isascii() and name.isdecimal() and int(name[:11]) <= _MAX_USER:
        return int(name)
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        raise RefusedError(
            f"Flux takes a user by number, and the bridge's host does not know {name}; "
            "write the user's UID"
        ) from None


class Placeholders:
    def __init__(
        self, flux: Connection, owner: Owner, journal: Journal, nodes: FluxNodes, executor: Executor
    ) -> None:
        self._flux, self._owner, self._journal, self._nodes = flux, owner, journal, nodes
        self._executor = executor
        self._allocations = 0  # of our jobs, so far
        self._changed: dict[int, asyncio.Event] = {}

    def note_change(self, job: FluxJob) -> None:
        self._allocations += bool(job.hosts) and not (job.runs or job.ending)
        if changed := self._changed.pop(job.id, None):
            changed.set()

    async def _until(self, job_id: int, holds: Callable[[FluxJob], object], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (job := self._journal.jobs.get(job_id)) and not holds(job):
                    await self._changed.setdefault(job_id, asyncio.Event()).wait()
                return True
        return False

    async def request(self, request: Request, meta: JobMeta) -> None:
        """Where the site refuses a job for the test executor, one that sleeps may do."""
        try:
            job_id = await self._submit(request, meta, sleeps=self._executor == "sleep")
        except FluxRefusedError:
            if self._executor != "auto":
                raise
            job_id = await self._submit(request, meta, sleeps=True)
            self._executor = "sleep"
            log.warning("Flux refuses the test executor, so our jobs will sleep instead")
        if job_id not in self._journal.jobs:
            await self._journal.read(job_id)
        await self._await_allocation(job_id)
        await self._journal.foresee_start(job_id)
        await self._until(job_id, lambda j: j.runs or j.ending or not j.hosts, _START_SECONDS)
        job = self._journal.jobs.get(job_id)
        if job and job.ending == "FAILED" and not job.has_started:
            raise RefusedError(job.note or "the job failed at once")
        metrics.JOBS_REQUESTED.labels("submit").inc()
        log.info("requested a job", job=job_id, path="submit")

    async def _await_allocation(self, job_id: int) -> None:
        """In a burst that takes longer, so wait on while Flux is allocating our other jobs."""
        for _ in range(_ALLOCATION_WAITS):
            allocations = self._allocations
            is_settled = await self._until(
                job_id, lambda job: job.hosts or job.ending or job.is_held, _ALLOCATION_SECONDS
            )
            if is_settled or self._allocations == allocations:
                return

    async def _submit(self, request: Request, meta: JobMeta, *, sleeps: bool) -> int:
        if (inventory := self._nodes.inventory) is None:
            raise NotSentError("Flux's nodes have not been read")
        record = self._owner.write(meta)
        user = _user_id(request.user) if request.user else self._journal.instance_owner
        job = jobspec.placeholder(request, record, inventory, self._nodes.ranks, sleeps=sleeps)
        body = {"J": jobspec.wrap(job.jobspec, user), "urgency": job.urgency, "flags": 0}
        self._flux.check_may_write()
        self._journal.in_flight[record] = user, meta
        try:
            return (await self._flux.read("job-ingest.submit", body, wire.Submitted, user=user)).id
        except FluxRefusedError as error:
            if error.errno == errno.ENOSYS:  # the broker is starting or stopping
                raise NotSentError(f"Flux takes no jobs at present: {error}") from None
            raise
        finally:
            self._journal.in_flight.pop(record, None)

    async def start(self, job: FluxJob) -> None:
        """The test executor hears of a job a moment after its allocation and its prologs."""
        tries, began = 0, time.monotonic()
        await asyncio.sleep(_EXECUTOR_SECONDS)
        if job.will_start:  # its pods do not wait for this, and an early try would be refused
            await asyncio.sleep(_UNHURRIED_SECONDS)
        while (job := self._journal.jobs.get(job.id, job)) and needs_start(job):
            tries += 1
            try:
                body = {"jobid": job.id, "event": "start"}
                await self._flux.write("job-exec.override", body, user=job.user)
            except BackendError as error:
                if tries % 25 == 0:
                    log.warning("cannot start a job", job=job.id, error=str(error))
                if not isinstance(error, RefusedError):
                    return  # the next connection tries again
                # A slow executor is a busy one, and each try takes more of its time.
                await asyncio.sleep(min(0.002 + (time.monotonic() - began) / 2, 2))
            else:
                await self._until(job.id, lambda each: not needs_start(each), _START_SECONDS)

    async def release(self, job: FluxJob, exit_code: int | None) -> None:
        if job.will_start:
            await self._until(job.id, lambda each: each.has_started or each.ending, _END_SECONDS)
        if exit_code is not None and job.has_started:
            with contextlib.suppress(FluxRefusedError):
                await self._finish(job, exit_code)
                if await self._until(job.id, lambda each: each.ending, _END_SECONDS):
                    return
        cancel = {"id": job.id, "type": "cancel", "severity": 0, "note": "released by slurm-bridge"}
        try:
            await self._flux.write("job-manager.raise", cancel)
        except FluxRefusedError:
            current = await self._journal.read(job.id)
            if current and current.live:
                raise
            return
        if not await self._until(job.id, lambda each: each.ending, _END_SECONDS):
            raise OutcomeUnknownError(
                f"job {flux_ids.write(job.id)} has not ended {_END_SECONDS} s after its cancel"
            )

    async def _finish(self, job: FluxJob, exit_code: int) -> None:
        if job.is_test:  # a wait status has eight bits for the code
            status = (exit_code % 256 or bool(exit_code)) << 8
            body = {"jobid": job.id, "event": "finish", "status": status}
            await self._flux.write("job-exec.override", body, user=job.user)
        else:
            number = signal.SIGUSR2 if exit_code else signal.SIGUSR1
            await self._flux.write("job-manager.kill", {"id": job.id, "signum": int(number)})


def needs_start(job: FluxJob) -> bool:
    return job.is_test and bool(job.hosts) and not (job.has_started or job.ending or job.prologs)
