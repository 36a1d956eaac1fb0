"""Keeps each user's calls within slurmctld's rate limit, `SlurmctldParameters=rl_enable`.

slurmrestd never reports that limit. It sleeps for 1 s, then 2 s and so on, in one of its few
threads, so calls over the limit delay everyone's. A call made as another user counts as theirs.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

from cachetools import TTLCache

STALL_SECONDS = 1  # slurmrestd's shortest sleep
_ASSUMED_SECONDS = 60


@dataclass(frozen=True)
class RateLimit:
    """A token bucket for each user. These are Slurm's defaults."""

    bucket_size: int = 30
    refill_rate: int = 2
    refill_period: int = 1

    @property
    def interval(self) -> float:
        return self.refill_period / self.refill_rate

    @property
    def burst(self) -> int:
        """Slurm refills only once a period, and the user's own commands need tokens too."""
        return max(1, (self.bucket_size - self.refill_rate) // 2)


def parse(parameters: Iterable[str]) -> RateLimit | None:
    """From SlurmctldParameters."""
    given = dict(each.strip().lower().partition("=")[::2] for each in parameters)
    if "rl_enable" not in given:
        return None
    values = {}
    for name in ("bucket_size", "refill_rate", "refill_period"):
        text = given.get(f"rl_{name}", "")
        if text.isdecimal() and len(text) <= len(str(2**32)) and int(text):
            values[name] = int(text)
    return RateLimit(**values)


class RateLimiter:
    """The user None is the token's own."""

    def __init__(self) -> None:
        self._limit: RateLimit | None = None
        self._configured = False
        self._stalled = TTLCache[str | None, bool](math.inf, _ASSUMED_SECONDS, time.monotonic)
        self._full_at: dict[str | None, float] = {}  # when each bucket will be full again

    def configure(self, limit: RateLimit | None) -> None:
        self._limit, self._configured = limit, True

    def _limit_of(self, user: str | None) -> RateLimit | None:
        """Where the API hides the settings, a stall is taken for Slurm's default limit."""
        if self._configured:
            return self._limit
        return RateLimit() if user in self._stalled else None

    def interval(self, user: str | None) -> float:
        """Seconds in which the bucket gains a token, or 0 if there is no limit."""
        return limit.interval if (limit := self._limit_of(user)) else 0

    def delay(self, user: str | None, cost: int = 1) -> float:
        """Seconds for which a call would have to wait."""
        if (limit := self._limit_of(user)) is None:
            return 0
        owed = max(0, self._full_at.get(user, 0) - time.monotonic())
        return max(0, owed - (limit.burst - cost) * limit.interval)

    def reserve(self, user: str | None, cost: int) -> float:
        """Take `cost` tokens, and return the seconds until they may be spent."""
        delay = self.delay(user, cost)
        if limit := self._limit_of(user):
            full_at = max(self._full_at.get(user, 0), time.monotonic())
            self._full_at[user] = full_at + cost * limit.interval
        return delay

    def note_stall(self, user: str | None) -> None:
        """The bucket is empty, perhaps through the user's own commands."""
        self._stalled[user] = True
        if limit := self._limit_of(user):
            empty = time.monotonic() + limit.burst * limit.interval
            self._full_at[user] = max(self._full_at.get(user, 0), empty)
