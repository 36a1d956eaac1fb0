"""What must not outlast a term as leader, or the object that it was for."""

import asyncio

from prometheus_client import Gauge

from bridge.observe import metrics
from bridge.observe.by_cluster import ByCluster
from bridge.reconcile.groups.recovery.circuit_breaker import CircuitBreaker
from bridge.reconcile.queue import WorkQueue


def value(gauge):
    return sum(sample.value for family in gauge.collect() for sample in family.samples)


async def test_the_brakes_gauge_ends_with_the_term_and_works_in_the_next():
    for _ in range(2):
        CircuitBreaker(jobs=1).note("nonce")
        assert value(metrics.CIRCUIT_BREAKER) == 1
        metrics.end_term()
        assert value(metrics.CIRCUIT_BREAKER) == 0


def test_a_standby_reports_only_its_own_credentials():
    gauges = {name: each for name, each in vars(metrics).items() if isinstance(each, Gauge)}
    families = {n: each for n, each in vars(metrics).items() if isinstance(each, ByCluster)}
    gauges |= {n: each for n, each in families.items() if isinstance(each.copies[""], Gauge)}
    del gauges["TOKEN_EXPIRY"], gauges["CERTIFICATE_EXPIRY"]
    for gauge in gauges.values():
        (gauge.labels(*gauge._labelnames) if gauge._labelnames else gauge).set(1)

    metrics.end_term()

    assert [name for name, gauge in gauges.items() if value(gauge)] == []


async def test_a_key_that_is_done_with_keeps_no_timer_and_no_count():
    answers, done = [ZeroDivisionError(), 86400, None], asyncio.Event()

    async def reconcile(key):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        if answer:
            queue.add(key)
        else:
            done.set()
        return answer

    queue = WorkQueue("group", reconcile)
    queue.add("pod")
    async with asyncio.timeout(20), asyncio.TaskGroup() as tasks:
        task = tasks.create_task(queue.run(1))
        await done.wait()
        task.cancel()

    assert (queue._timers, queue._failures) == ({}, {})
