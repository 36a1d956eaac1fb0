"""Cancels jobs. Those that are due at about the same time share one call.

A Slurm that has lost its state gives the same ids out again, so an id alone is never enough.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field

from bridge.model.errors import BackendError, OutcomeUnknownError
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import ALREADY_DONE, SlurmRefusedError
from bridge.slurmrest.jobs.read import fetch_job

_GAP = 0.05  # seconds between two calls; the first after a pause goes at once
FIRST_FEDERATED_ID = 2**26  # from this id, only the route for several jobs takes one


class _Cancelled(wire.Updated):
    class Status(wire.Cancelled.Status):
        step_id: str = ""  # the job's id, or if Slurm has no such job the name that we sent

    status: list[Status] = []  # noqa: RUF012 - only of the jobs that were not cancelled


@dataclass
class _Batch:
    names: dict[str, int] = field(default_factory=dict)  # the id, by the name that is sent
    done: asyncio.Event = field(default_factory=asyncio.Event)
    errors: dict[str, BackendError] = field(default_factory=dict)


def _identity(job: wire.Job) -> object:
    return job.job_id, job.step_id.sluid, job.submit_time, job.user_id, job.name, job.command


class Canceller:
    def __init__(self, slurm: Connection) -> None:
        self._slurm = slurm
        self._next: _Batch | None = None
        self._sending = asyncio.Lock()
        self._sent_at = float("-inf")

    async def cancel(
        self, job_id: int, sluid: str, is_same_job: Callable[[], Awaitable[bool]]
    ) -> bool:
        """Returns False, with nothing cancelled, if the job has gone.

        A sluid names one job for good, but not every Slurm has one or takes it here. Then
        `is_same_job` must read the job, and confirm that it still has the id.
        """
        if sluid:
            with contextlib.suppress(SlurmRefusedError):
                await self._join_batch(job_id, sluid)
                return True
        if not await is_same_job():
            return False
        await self._join_batch(job_id)
        return True

    async def cancel_as_read(self, job: wire.Job) -> bool:
        """For a job that has no record of ours, and so no nonce to tell it by."""

        async def is_same_job() -> bool:
            return _identity(job) in map(_identity, await fetch_job(self._slurm, job.job_id))

        return await self.cancel(job.job_id, job.step_id.sluid, is_same_job)

    async def _join_batch(self, job_id: int, sluid: str = "") -> None:
        """By its sluid if that is given. A job that has already ended is no error."""
        name, is_first = sluid or str(job_id), self._next is None
        batch = self._next = self._next or _Batch()
        batch.names[name] = job_id
        batch.errors[name] = OutcomeUnknownError("the cancel was cut short")
        await (self._send_batch(batch) if is_first else batch.done.wait())
        if error := batch.errors.get(name):
            raise error

    async def _send_batch(self, batch: _Batch) -> None:
        """The first caller sends for all who join it meanwhile."""
        try:
            async with self._sending:
                await asyncio.sleep(self._sent_at + _GAP - time.monotonic())
                self._next, self._sent_at = None, time.monotonic()
                batch.errors = await self._send(batch.names)
        except BackendError as error:
            batch.errors = dict.fromkeys(batch.names, error)
        finally:
            if self._next is batch:
                self._next = None
            batch.done.set()

    async def _send(self, names: dict[str, int]) -> dict[str, BackendError]:
        if len(names) == 1 and max(names.values()) < FIRST_FEDERATED_ID:
            reply = await self._slurm.call("DELETE", "job/", _Cancelled, item=min(names))
        else:
            body = {"jobs": [*names], "signal": "SIGKILL", "flags": ["FULL_JOB"]}
            reply = await self._slurm.call("DELETE", "jobs/", _Cancelled, body=body)
        errors: dict[str, BackendError] = {}
        for status in reply.status:  # a failure comes with 200 too
            if status.error.code not in (0, ALREADY_DONE):
                error = SlurmRefusedError(status.error.message, status.error.code)
                errors |= dict.fromkeys(_names_meant_by(status.step_id, names), error)
        return errors


def _names_meant_by(said: str, names: dict[str, int]) -> Collection[str]:
    """A failure that names none of the jobs may be any one's."""
    return [name for name, job_id in names.items() if said in (name, str(job_id))] or names
