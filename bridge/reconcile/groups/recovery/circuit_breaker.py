"""When many jobs vanish at once, the fault is Slurm's. No pod is deleted for it meanwhile."""

import asyncio
import time

import structlog

from bridge.observe import metrics

log = structlog.get_logger()

_AT_ONCE_SECONDS = 60
_HOLD_SECONDS = 600


class CircuitBreaker:
    def __init__(self, jobs: int) -> None:
        self._threshold = jobs
        self._vanished: dict[str, float] = {}  # when, by nonce
        self._until = float("-inf")
        metrics.CIRCUIT_BREAKER.set_function(lambda: self.is_open)

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._until

    def note(self, nonce: str) -> None:
        """A job with running pods is unknown to Slurm."""
        now = time.monotonic()
        if nonce not in self._vanished:
            metrics.JOBS_VANISHED.inc()
            self._vanished[nonce] = now
            asyncio.get_running_loop().call_later(_AT_ONCE_SECONDS, self._vanished.pop, nonce)
        if len(self._vanished) >= self._threshold:
            if not self.is_open:
                log.error("many jobs have vanished from Slurm; no pod is deleted for that")
            self._until = now + _HOLD_SECONDS
