"""Cancels a new job that we could never find again, and stops a run of such jobs.

A Slurm that has lost its state gives an id out again, so the id alone does not make a job ours.
Each request therefore has its nonce in the job's command too, which no Lua plugin or update can
change. Users can write a command, so it is proof enough for a cancel, but never for a bind.
"""

import math
import time
from collections.abc import Mapping
from typing import NoReturn

import structlog
from cachetools import TTLCache

from bridge.model.errors import OutcomeUnknownError
from bridge.model.job import JobMeta, PriorityKey
from bridge.model.ownership import has_record
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import SlurmRefusedError
from bridge.slurmrest.api.replies import each_job
from bridge.slurmrest.jobs.cancel import Canceller
from bridge.slurmrest.jobs.read import fetch_job
from bridge.slurmrest.submit.creator import DiscardedError
from bridge.slurmrest.tracking.tracker import Tracker

log = structlog.get_logger()

_FEDERATED = "this cluster is in a federation, whose jobs slurmrestd cannot read"
_FEDERATED_SECONDS = 600
_PAUSE_SECONDS = 3600

Body = Mapping[str, object]


def with_nonce(body: Body, meta: JobMeta) -> Body:
    return {**body, "argv": [f"/slurm-bridge/request/{meta.nonce}"]}


def _is_requested(job: wire.Job, body: Body, meta: JobMeta) -> bool:
    if [job.command] == body["argv"] or meta.nonce in job.admin_comment:
        return True
    described = body["name"], body["current_working_directory"]
    return (job.name, job.current_working_directory) == described and not has_record(
        job.admin_comment
    )


class Discarder:
    def __init__(self, slurm: Connection, tracker: Tracker, canceller: Canceller) -> None:
        self._slurm, self._tracker, self._canceller = slurm, tracker, canceller
        self._federated_until = 0.0
        # When a new id last held a job that we could not recognize. It outlasts a pause.
        self._unrecognized_at = TTLCache[PriorityKey, float](
            math.inf, 2 * _PAUSE_SECONDS, time.monotonic
        )
        self._paused = TTLCache[PriorityKey, str](math.inf, _PAUSE_SECONDS, time.monotonic)

    def refuse_if_paused(self, meta: JobMeta) -> None:
        if time.monotonic() < self._federated_until:
            raise SlurmRefusedError(_FEDERATED)
        if why := self._paused.get(meta.priority_key):
            raise SlurmRefusedError(why)

    async def discard_unrecorded(
        self, job_id: int, body: Body, meta: JobMeta, sent_at: float
    ) -> NoReturn:
        """For a new id whose job lacks the record that was sent."""
        job = next(iter(await fetch_job(self._slurm, job_id)), None)
        if job and _is_requested(job, body, meta):
            await self._canceller.cancel_as_read(job)
            self._tracker.unreadable.forget(job_id)  # or its pods would wait for it to end
            what = "changed" if has_record(job.admin_comment) else "dropped"
            raise DiscardedError(f"Slurm {what} the job's admin_comment; see its job_submit plugin")
        if job:
            self._note_unrecognized(job_id, meta.priority_key, sent_at)
        raise OutcomeUnknownError(f"job {job_id} is not the one that was just requested")

    def _note_unrecognized(self, job_id: int, key: PriorityKey, sent_at: float) -> None:
        """One loss of state explains the requests that were in flight, but not a later one.

        To pause at the first would keep the jobs that Slurm has just lost from being replaced.
        """
        if key not in self._unrecognized_at:
            self._unrecognized_at[key] = time.monotonic()
        elif sent_at >= (first := self._unrecognized_at[key]):
            self._unrecognized_at[key] = first
            self._paused[key] = why = (
                f"the new job {job_id} is so unlike its request that slurm-bridge cannot tell "
                "whether it may cancel it, and requests no similar job for an hour; see "
                "Slurm's job_submit plugin, and cancel the jobs that it changed"
            )
            log.error("pausing requests", why=why)

    async def discard_federated(self, job_id: int, body: Body, meta: JobMeta) -> NoReturn:
        """Only the full list shows such a job."""

        async def is_same_job() -> bool:
            found = list[wire.Job]()

            def take(job: wire.Job) -> None:
                if job.job_id == job_id:
                    found.append(job)

            await self._slurm.get("jobs/", each_job(take), timeout_factor=10)
            return any(_is_requested(job, body, meta) for job in found)

        self._federated_until = time.monotonic() + _FEDERATED_SECONDS
        if await self._canceller.cancel(job_id, "", is_same_job):
            raise DiscardedError(_FEDERATED)
        raise OutcomeUnknownError(f"job {job_id} is not the one that was just requested")
