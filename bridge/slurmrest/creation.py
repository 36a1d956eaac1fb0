"""Sends requests for jobs, and reads each new job. Other calls may overtake a flood of them."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence

import structlog

from bridge.model.errors import NotSentError, OutcomeUnknownError, RefusedError, SlurmError
from bridge.model.job import Job
from bridge.observe import metrics
from bridge.slurmrest import wire
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.tracker import Tracker

log = structlog.get_logger()

_NO_NODE_SUITS = 2014  # the one refusal of a submit that leaves a record
MIN_JOB_AGE = 300  # Slurm's default
_READ_WITHIN = 0.6  # seconds. Until then a read stands behind the requests, which makes a wave

Bodies = Sequence[Mapping[str, object]]


class WithdrawnError(NotSentError):
    """The request was no longer wanted when its turn came."""


class DiscardedError(RefusedError):
    """Slurm made a job that could not be ours, and we have cancelled it."""


class Creator:
    def __init__(
        self, slurm: Connection, tracker: Tracker, outage: Callable[[], str | None]
    ) -> None:
        self._slurm = slurm
        self._tracker = tracker
        self._outage = outage
        self._lane = asyncio.Semaphore(slurm.connections)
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
        async with self._lane:
            if outage := self._outage():  # or each that waits would sit out its time limit
                raise NotSentError(outage)
            if not wanted():
                raise WithdrawnError
            with self._tracker.nursery.asking():
                job_id = await self._post(path, bodies, user)
        with self._tracker.nursery.reading(job_id):
            return await self._read(job_id, read)

    async def _post(self, path: str, bodies: Bodies, user: str | None) -> int:
        body: dict[str, object] = {"job": bodies[0]} if len(bodies) == 1 else {"jobs": bodies}
        try:
            created = await self._slurm.call(
                "POST", f"job/{path}", wire.Created, body=body, user=user
            )
        except RefusedError as error:
            if path == "allocate" or error.code == _NO_NODE_SUITS:
                self._refused_at.append(time.monotonic())
            raise
        metrics.JOBS_REQUESTED.labels(path).inc()
        log.info("requested a job", job=created.job_id, path=path)
        return created.job_id

    async def _read(self, job_id: int, read: Callable[[int], Awaitable[Job]]) -> Job:
        in_lane = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_READ_WITHIN):
                in_lane = await self._lane.acquire()
        try:
            return await read(job_id)
        except DiscardedError:
            self._refused_at.append(time.monotonic())
            raise
        except SlurmError as error:
            raise OutcomeUnknownError(f"cannot read the new job: {error}") from None
        finally:
            if in_lane:
                self._lane.release()
