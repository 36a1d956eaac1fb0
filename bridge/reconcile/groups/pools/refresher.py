"""Reads the jobs that the busiest pools will use next, so that a pod's bind waits for no read.

A bind needs a read of its job that is at most 2 seconds old.
"""

import heapq
import time

from bridge.model.job import Job
from bridge.reconcile.groups.pools.assigner import PoolAssigner
from bridge.reconcile.groups.pools.cache import PoolCache

PERIOD_SECONDS = 1.5
_MAX_JOBS = 6  # in a period
_OF_ONE_POOL = 2
_JUST_READ_SECONDS = 0.3


def due_jobs(cache: PoolCache, assigner: PoolAssigner) -> list[Job]:
    """Each pool's first choice comes before any pool's second."""
    pools = heapq.nlargest(_MAX_JOBS, cache.pools.values(), key=lambda each: each.placed_at)
    choices = [assigner.choices(pool, pool.last_placed) for pool in pools if pool.last_placed]
    jobs = [each[at].job for at in range(_OF_ONE_POOL) for each in choices if at < len(each)]
    since = time.monotonic() - _JUST_READ_SECONDS
    return [job for job in jobs[:_MAX_JOBS] if cache.as_last_read(job).read_at < since]
