"""How long to wait after failures."""

import random


def backoff(failures: int, first: float, cap: float) -> float:
    """`first` after one failure, then twice as long each time, up to `cap`."""
    return min(cap, first * 2.0 ** min(failures - 1, 30))


def jittered(seconds: float) -> float:
    return seconds * random.uniform(0.8, 1.2)  # noqa: S311
