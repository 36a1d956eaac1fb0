"""Keeps a slurmdbd that hangs from stalling slurmrestd, and tracks whether it answers.

A call that waits for slurmdbd holds one of slurmrestd's few threads for 90 s or more, even after we
hang up. A handful of them block every other call, so only one is sent at a time.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import TypeVar

import structlog

from bridge.model.errors import OutcomeUnknownError
from bridge.observe import metrics

log = structlog.get_logger()

_OVERDUE_SECONDS = 5
CALL_SECONDS = 300  # for which a call stays open after its caller has stopped waiting

T = TypeVar("T")


class OverdueError(OutcomeUnknownError):
    def __init__(self) -> None:
        super().__init__("no answer from slurmrestd to a call that needs slurmdbd")


class SlurmdbdGuard:
    def __init__(self) -> None:
        self.error: str | None = None
        self.hangs = False  # rather than refusing connections
        self._call: asyncio.Task[object] | None = None
        self._due_at = 0.0
        metrics.ACCOUNTING_UP.set(1)

    @property
    def overdue(self) -> bool:
        return bool(self._call and not self._call.done() and time.monotonic() >= self._due_at)

    @property
    def wait_seconds(self) -> float:
        """Seconds to wait for a call that the caller can do without."""
        return 1 if self.error else _OVERDUE_SECONDS

    def report(self, error: str | None) -> None:
        metrics.ACCOUNTING_UP.set(error is None)
        if error and not self.error:
            log.warning("slurmdbd does not answer; working on without accounting", error=error)
        elif self.error and not error:
            log.info("slurmdbd answers again")
        self.error = error

    async def call(self, send: Callable[[], Coroutine[None, None, T]], seconds: float) -> T:
        """Wait `seconds` for the reply. Raises OverdueError at once if an earlier call hangs."""
        while self._call and not self._call.done():
            if self.overdue:
                raise OverdueError
            await asyncio.wait([self._call], timeout=self._due_at - time.monotonic())
        self._call = call = asyncio.create_task(send())
        self._due_at = time.monotonic() + min(seconds, _OVERDUE_SECONDS)
        call.add_done_callback(lambda _: call.cancelled() or call.exception())  # none may await it
        await asyncio.wait([call], timeout=seconds)
        if not call.done():
            raise OverdueError
        return call.result()

    async def close(self) -> None:
        if self._call:
            self._call.cancel()
            await asyncio.wait([self._call])
