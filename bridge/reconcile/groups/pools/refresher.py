"""Reads the jobs that the busiest pools will use next, so that a pod's bind waits for no read.

A bind needs a read of its job that is at most 2 seconds old.
"""

import heapq
import time
from collections.abc import Iterator

from bridge.model.job import Job
from bridge.reconcile.groups.pools.assigner import PoolAssigner
from bridge.reconcile.groups.pools.cache import PoolCache

PERIOD_SECONDS = 1.5
_MAX_JOBS = 5  # in a period
_OF_ONE_POOL = 2
_JUST_READ_SECONDS = 0.3


def _next_jobs(cache: PoolCache, assigner: PoolAssigner) -> Iterator[Job]:
    for pool in heapq.nlargest(_MAX_JOBS, cache.pools.values(), key=lambda each: each.placed_at):
        if pool.last_placed:
            yield from (
                each.job for each in assigner.choices(pool, pool.last_placed)[:_OF_ONE_POOL]
            )


def due_jobs(cache: PoolCache, assigner: PoolAssigner) -> list[Job]:
    jobs, now = [*_next_jobs(cache, assigner)][:_MAX_JOBS], time.monotonic()
    return [job for job in jobs if now - cache.as_last_read(job).read_at > _JUST_READ_SECONDS]
