"""Polls the native jobs that others depend on, within a fixed budget of reads."""

import asyncio
import heapq
import time
from collections.abc import Callable, Mapping

import structlog

from bridge.model.backend import Backend
from bridge.model.errors import BackendError
from bridge.model.job_progress import JobProgress

log = structlog.get_logger()

_READ_GAP = 0.5
_ROUND_GAP = 1.5
_SHARE = 10  # the reads for each namespace in a round


def _is_final(job: JobProgress) -> bool:
    return bool(job.unknown) or job.state.has_ended


class NativeJobs:
    """Those of one cluster."""

    def __init__(self, backend: Backend, wake: Callable[[str], None]) -> None:
        """`wake` takes a namespace that waits for a job that has changed."""
        self._backend, self._wake = backend, wake
        self._wanted: dict[str, set[int]] = {}  # by namespace
        self._any_wanted = asyncio.Event()
        self._known: dict[int, JobProgress] = {}
        self._errors: dict[int, str] = {}
        self._read_at: dict[int, float] = {}

    @property
    def known(self) -> Mapping[int, JobProgress]:
        return self._known

    def want(self, namespace: str, job_ids: set[int]) -> None:
        """Replaces what the namespace wanted before."""
        self._wanted.pop(namespace, None)
        if job_ids:
            self._wanted[namespace] = job_ids
            self._any_wanted.set()

    async def run(self) -> None:
        while True:
            wanted = set[int]().union(*self._wanted.values())
            self._known = {key: each for key, each in self._known.items() if key in wanted}
            self._errors = {key: each for key, each in self._errors.items() if key in wanted}
            self._read_at = {key: each for key, each in self._read_at.items() if key in wanted}
            if not wanted:
                self._any_wanted.clear()
                await self._any_wanted.wait()
                continue
            for job_id in sorted(set[int]().union(*map(self._next_of, self._wanted.values()))):
                if not self._backend.outage:
                    self._read_at[job_id] = time.monotonic()
                    await self._read(job_id, self._known.get(job_id))
                    await asyncio.sleep(_READ_GAP)
            await asyncio.sleep(_ROUND_GAP)

    def _next_of(self, job_ids: set[int]) -> list[int]:
        """Those that may still change, and have gone unread for longest."""
        final = {key for key in job_ids if (job := self._known.get(key)) and _is_final(job)}
        return heapq.nsmallest(_SHARE, job_ids - final, lambda key: self._read_at.get(key, -1))

    async def _read(self, job_id: int, earlier: JobProgress | None) -> None:
        try:
            self._known[job_id] = await self._backend.native_progress(job_id, earlier)
        except (BackendError, ValueError) as error:
            if self._errors.get(job_id) != str(error):
                log.warning("cannot read a job that others wait for", job=job_id, error=str(error))
            self._errors[job_id] = str(error)
            return
        for namespace, job_ids in self._wanted.items() if self._known[job_id] != earlier else ():
            if job_id in job_ids:
                self._wake(namespace)
