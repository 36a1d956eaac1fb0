"""When to read the full job list: now and then, and after each request of unknown outcome."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import structlog

from bridge.model.backoff import backoff
from bridge.model.errors import BackendError

log = structlog.get_logger()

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
        failures = 0
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._seconds):
                    await self._wanted.wait()
            began = time.monotonic()
            if has_contact():
                self._wanted.clear()
                try:
                    await self._sweep()
                except BackendError as error:
                    failures += 1
                    self._wanted.set()
                    log.warning("a read of Slurm failed", error=str(error))
                else:
                    failures = 0
                    self._wanted_since = began if self._wanted.is_set() else None
            rest = max(min(_MIN_PAUSE, self._seconds), _PAUSE_FACTOR * (time.monotonic() - began))
            await asyncio.sleep(max(rest, backoff(failures, 1, 30) if failures else 0))
