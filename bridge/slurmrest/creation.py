"""Sends requests for jobs, and reads each new job. Other calls may overtake a flood of them."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

import structlog

from bridge.model.errors import NotSentError, OutcomeUnknownError, RefusedError, SlurmError
from bridge.model.job import Job
from bridge.observe import metrics
from bridge.slurmrest import wire
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.tracker import Tracker

log = structlog.get_logger()

_RECORDED_REFUSALS = (2013, 2014, 2016)  # it waits behind others; no node suits it; nodes are busy
_MIN_JOB_AGE = 300  # Slurm's default
_READ_WITHIN = 0.6  # seconds. Until then a read stands behind the requests, which makes a wave

Bodies = Sequence[Mapping[str, object]]


class WithdrawnError(NotSentError):
    """The request was no longer wanted when its turn came."""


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
        while self._refused_at and time.monotonic() - self._refused_at[0] > _MIN_JOB_AGE:
            self._refused_at.popleft()
        return len(self._refused_at)

    async def create(
        self, path: str, bodies: Bodies, wanted: Callable[[], bool]
    ) -> tuple[int, Job | None]:
        """The job is None if it does not read as ours."""
        async with self._lane:
            if outage := self._outage():  # or each that waits would sit out its time limit
                raise NotSentError(outage)
            if not wanted():
                raise WithdrawnError
            with self._tracker.nursery.asking():
                job_id = await self._post(path, bodies)
        with self._tracker.nursery.reading(job_id):
            return job_id, await self._read(job_id)

    async def _post(self, path: str, bodies: Bodies) -> int:
        body: dict[str, object] = {"job": bodies[0]} if len(bodies) == 1 else {"jobs": bodies}
        try:
            created = await self._slurm.call("POST", f"job/{path}", wire.Created, body=body)
        except RefusedError as error:
            if error.code in _RECORDED_REFUSALS:
                self._refused_at.append(time.monotonic())
            raise
        metrics.JOBS_REQUESTED.labels(path).inc()
        log.info("requested a job", job=created.job_id, path=path)
        return created.job_id

    async def _read(self, job_id: int) -> Job | None:
        in_lane = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_READ_WITHIN):
                in_lane = await self._lane.acquire()
        try:
            return await self._tracker.read(job_id)
        except SlurmError as error:
            raise OutcomeUnknownError(f"cannot read the new job: {error}") from None
        finally:
            if in_lane:
                self._lane.release()
