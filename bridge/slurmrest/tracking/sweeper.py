"""Schedules the sweep: a read of the full job list, to find jobs of ours that the cache lacks.

It runs every `sweepSeconds`, and after each request of unknown outcome.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from bridge.model.errors import BackendError
from bridge.slurmrest.tracking.periodic import repeat

_PAUSE_FACTOR = (
    2  # times as long as a sweep took, since lost replies come from a Slurm that is overloaded
)
_MIN_PAUSE = 2  # seconds


class Sweeper:
    def __init__(self, sweep: Callable[[], Awaitable[None]], seconds: float) -> None:
        self._sweep = sweep
        self._seconds = seconds
        self._wanted = asyncio.Event()
        self._wanted_since: float | None = None

    @property
    def complete_until(self) -> float:
        """Each sweep that was asked for before this time has been made."""
        return float("inf") if self._wanted_since is None else self._wanted_since

    def soon(self) -> None:
        """One that is under way does not count: its list may be older than the cause."""
        self._wanted_since = min(self.complete_until, time.monotonic())
        self._wanted.set()

    async def run(self, has_contact: Callable[[], bool]) -> None:
        await repeat(self._sweep_once, has_contact, self._pause, self._wait_until_due)

    async def _wait_until_due(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._seconds):
                await self._wanted.wait()

    async def _sweep_once(self) -> None:
        began = time.monotonic()
        self._wanted.clear()
        try:
            await self._sweep()
        except BackendError:
            self._wanted.set()
            raise
        self._wanted_since = began if self._wanted.is_set() else None

    def _pause(self, took: float) -> float:
        return max(min(_MIN_PAUSE, self._seconds), _PAUSE_FACTOR * took)
