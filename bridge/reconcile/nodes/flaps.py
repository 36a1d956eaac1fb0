"""Damps the drains of a node that keeps failing and recovering. Pure; times are monotonic."""

from collections import Counter
from dataclasses import dataclass, replace

from bridge.model.backoff import backoff

_WINDOW_SECONDS = 900
_FIRST_HOLD, _MAX_HOLD = 10, 300
_MAX_ONSETS = 16  # enough to reach the longest hold


@dataclass(frozen=True)
class Flaps:
    cause: str | None = None  # why the node is unusable
    since: float = 0  # when that last changed
    onsets: tuple[tuple[float, str], ...] = ()  # when each recent cause began

    def observe(self, cause: str | None, now: float) -> "Flaps":
        onsets = tuple(each for each in self.onsets if now - each[0] < _WINDOW_SECONDS)
        if cause == self.cause:
            return replace(self, onsets=onsets) if cause or onsets else Flaps()
        return Flaps(cause, now, (*onsets, (now, cause))[-_MAX_ONSETS:] if cause else onsets)

    def hold(self, now: float) -> float:
        """Seconds until the present state has lasted long enough to change a drain."""
        repeats = max(Counter(cause for _, cause in self.onsets).values(), default=1) - 1
        return self.since + backoff(repeats, _FIRST_HOLD, _MAX_HOLD) - now if repeats else 0
