"""Pauses the fast path after failed tries, since each leaves a FAILED job record."""

import math
import time
from collections.abc import Hashable

from cachetools import TLRUCache, TTLCache

from bridge.model.backoff import backoff
from bridge.slurmrest.api.errors import DEFERRED

_DEFER_SECONDS = 3600
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 120
# Each partition may fail so often in a row, and earns a try back with time and with successes.
_BURST, _SECONDS_PER_FAILURE, _SUCCESSES_PER_FAILURE = 10, 30, 50


class FastPathBackoff:
    """Requests of one `kind` are those that Slurm would rank alike."""

    def __init__(self) -> None:
        self._deferred_until = 0.0
        # The failures in a row, and the time of the last.
        self._pauses = TTLCache[Hashable, tuple[int, float]](
            math.inf, 2 * _LONGEST_PAUSE, time.monotonic
        )
        # When each partition's budget is whole again, which is also when its entry expires.
        self._full_at = TLRUCache[str, float](math.inf, lambda _, at, _now: at, time.monotonic)

    def allows(self, partition: str, kind: Hashable) -> bool:
        now, (count, at) = time.monotonic(), self._pauses.get(kind, (0, 0))
        return (
            now >= self._deferred_until
            and not (count and now < at + backoff(count, _FIRST_PAUSE, _LONGEST_PAUSE))
            and self._full_at.get(partition, 0) - now <= (_BURST - 1) * _SECONDS_PER_FAILURE
        )

    def record_success(self, partition: str, kind: Hashable) -> None:
        self._pauses.pop(kind, None)
        if at := self._full_at.get(partition):
            self._full_at[partition] = at - _SECONDS_PER_FAILURE / _SUCCESSES_PER_FAILURE

    def record_failure(self, partition: str, kind: Hashable, code: int = 0) -> None:
        now = time.monotonic()
        if code == DEFERRED:
            self._deferred_until = now + _DEFER_SECONDS
        self._pauses[kind] = (self._pauses.get(kind, (0, 0))[0] + 1, now)
        self._full_at[partition] = self._full_at.get(partition, now) + _SECONDS_PER_FAILURE
