"""Keeps the metrics of what all pools have booked, and how much of that their pods use."""

from functools import partial

from bridge.model.resources import Footprint
from bridge.observe import metrics
from bridge.reconcile.groups.pools.cache import PoolCache


def _total(cache: PoolCache, state: str) -> Footprint:
    jobs = (cache.view(each) for pool in cache.pools.values() for each in pool.jobs.values())
    return Footprint.total(each.room if state == "booked" else each.used for each in jobs)


def measure_pools(cache: PoolCache) -> None:
    for state in ("booked", "used"):
        total = partial(_total, cache, state)
        metrics.POOL_CPUS.labels(state).set_function(partial(lambda t: t().millicores / 1e3, total))
        metrics.POOL_MEMORY.labels(state).set_function(partial(lambda t: t().memory, total))
    metrics.POOL_JOBS.set_function(lambda: sum(len(pool.jobs) for pool in cache.pools.values()))
    metrics.POOL_PODS.set_function(lambda: _total(cache, "used").pods)
