"""Sends the call that creates a job, and then reads the new job.

Only a few are sent at a time, so that a backlog of pods does not delay other calls.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence

import structlog

from bridge.model.errors import BackendError, NotSentError, OutcomeUnknownError
from bridge.model.job import Job
from bridge.observe import metrics
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import NODE_CONFIG_UNAVAILABLE, SlurmRefusedError
from bridge.slurmrest.tracking.tracker import Tracker

log = structlog.get_logger()

MIN_JOB_AGE = 300  # Slurm's default
# For so many seconds a read queues behind the requests. Calls of one kind in a row cost less CPU.
_READ_WITHIN = 0.6

Bodies = Sequence[Mapping[str, object]]


class WithdrawnError(NotSentError):
    """The request was no longer wanted when its turn came."""


class DiscardedError(SlurmRefusedError):
    """Slurm made a job that could not be ours, and we have cancelled it."""


class JobCreator:
    def __init__(
        self, slurm: Connection, tracker: Tracker, outage: Callable[[], str | None]
    ) -> None:
        self._slurm = slurm
        self._tracker = tracker
        self._outage = outage
        self._slots = asyncio.Semaphore(slurm.connections)
        self._refused_at: deque[float] = deque()

    @property
    def refusals(self) -> int:
        """Those that may still have a record in Slurm."""
        while self._refused_at and time.monotonic() - self._refused_at[0] > MIN_JOB_AGE:
            self._refused_at.popleft()
        return len(self._refused_at)

    async def create(
        self,
        path: str,
        bodies: Bodies,
        wanted: Callable[[], bool],
        read: Callable[[int], Awaitable[Job]],
        user: str | None = None,
    ) -> Job:
        async with self._slots:
            if outage := self._outage():  # or each that waits would sit out its time limit
                raise NotSentError(outage)
            if not wanted():
                raise WithdrawnError
            with self._tracker.in_flight.sending():
                job_id = await self._post(path, bodies, user)
        with self._tracker.in_flight.reading(job_id):
            return await self._read(job_id, read)

    async def _post(self, path: str, bodies: Bodies, user: str | None) -> int:
        body: dict[str, object] = {"job": bodies[0]} if len(bodies) == 1 else {"jobs": bodies}
        try:
            created = await self._slurm.call(
                "POST", f"job/{path}", wire.Created, body=body, user=user
            )
        except SlurmRefusedError as error:
            if path == "allocate" or error.code == NODE_CONFIG_UNAVAILABLE:
                self._refused_at.append(time.monotonic())
            raise
        metrics.JOBS_REQUESTED.labels(path).inc()
        log.info("requested a job", job=created.job_id, path=path)
        return created.job_id

    async def _read(self, job_id: int, read: Callable[[int], Awaitable[Job]]) -> Job:
        has_slot = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_READ_WITHIN):
                has_slot = await self._slots.acquire()
        try:
            return await read(job_id)
        except DiscardedError:
            self._refused_at.append(time.monotonic())
            raise
        except BackendError as error:
            raise OutcomeUnknownError(f"cannot read the new job: {error}") from None
        finally:
            if has_slot:
                self._slots.release()
