"""The loop that repeats a background read of Slurm."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from bridge.model.backoff import backoff
from bridge.model.errors import BackendError

log = structlog.get_logger()

Step = Callable[[], Awaitable[None]]


async def repeat(
    read: Step,
    has_contact: Callable[[], bool],
    pause: Callable[[float], float],
    wait_until_due: Step | None = None,
) -> None:
    """`pause` gives the seconds to sleep, from those that a read took. Failures add a back-off."""
    failures = 0
    while True:
        if wait_until_due:
            await wait_until_due()
        began = time.monotonic()
        if has_contact():
            try:
                await read()
                failures = 0
            except BackendError as error:
                failures += 1
                log.warning("a read of Slurm failed", error=str(error))
        seconds = pause(time.monotonic() - began)
        await asyncio.sleep(max(seconds, backoff(failures, 1, 30) if failures else 0))
