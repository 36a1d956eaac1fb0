"""Gangs of 2 to 6 pods, submitted together to a cluster that cannot hold them all.

The experiment is from the authors of the Fluence scheduler. Here a pod fills a node, and a gang's
work takes a fixed time once all of its pods are bound.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from bench.pods import BRIDGE, DEFAULT, gang_member, only_on
from bench.report import Report
from bench.site import TITLES, Site

_NODES, _BUSY_NODES = 6, 12
_SIZES = range(2, 7)
_ROUNDS = 10
_WORK_SECONDS = 30
_STALL_SECONDS = 90  # kube-scheduler retries a pod at least every 10 s while pods come and go
_PARTITION = "gangs"
_TARGET = 0.8


@dataclass(frozen=True)
class _Outcome:
    gangs: int
    finished: int
    partly_bound: int
    makespan: float
    utilisation: float


async def _compete(site: Site, scheduler: str, nodes: list[str]) -> _Outcome:
    sizes = {f"r{number}-s{size}": size for number in range(_ROUNDS) for size in _SIZES}
    order = [(gang, number) for gang, size in sizes.items() for number in range(size)]
    order.sort(key=lambda pair: pair[1])  # the first pod of each gang, then the second, and so on
    ended: dict[str, float] = {}

    def bound(gang: str) -> int:
        return sum(f"{gang}-{number}" in site.bound_at for number in range(sizes[gang]))

    async def work(gang: str) -> None:
        await site.until(lambda: bound(gang) == sizes[gang], 1800)
        await asyncio.sleep(_WORK_SECONDS)
        ended[gang] = time.monotonic()
        await site.finish([f"{gang}-{number}" for number in range(sizes[gang])])

    began = time.monotonic()
    workers = [asyncio.create_task(work(gang)) for gang in sizes]
    for gang, number in order:
        limits = {"cpu": 8, "memory": "1Gi"}
        pod = gang_member(scheduler, gang, sizes[gang], number, limits, timelimit="1")
        await site.create(only_on(nodes, pod))
    with contextlib.suppress(TimeoutError):
        for count in range(len(sizes)):
            await site.until(lambda count=count: len(ended) > count, _STALL_SECONDS)  # type: ignore[misc]
        await asyncio.gather(*workers)
    for worker in workers:
        worker.cancel()
    makespan = max(ended.values(), default=time.monotonic()) - began
    useful = sum(sizes[gang] for gang in ended) * _WORK_SECONDS
    partly = sum(0 < bound(gang) < size for gang, size in sizes.items())
    return _Outcome(len(sizes), len(ended), partly, makespan, useful / (_NODES * makespan))


def _cells(outcome: _Outcome) -> list[object]:
    counts: list[object] = [f"{outcome.finished} of {outcome.gangs}", outcome.partly_bound]
    if outcome.finished < outcome.gangs:
        return [*counts, "deadlock", "", ""]
    each = outcome.makespan / outcome.gangs
    return [*counts, f"{outcome.makespan:.1f} s", f"{each:.2f} s", f"{outcome.utilisation:.1%}"]


async def run(site: Site, *, arrivals: bool = True) -> Report:
    await site.make_busy(_BUSY_NODES, arrivals=arrivals)
    nodes, outcomes = await site.add_partition(_PARTITION, _NODES, cpus=8), {}
    for scheduler, settings in ((BRIDGE, {"partition": _PARTITION}), (DEFAULT, {})):
        async with site.scheduler(scheduler, clean_up=True, **settings):
            outcomes[scheduler] = await _compete(site, scheduler, nodes)
    ours = outcomes[BRIDGE]
    whole = (ours.finished, ours.partly_bound) == (ours.gangs, 0)
    return Report(
        ("Scheduler", "Finished", "Partly bound", "Makespan", "Per gang", "Utilisation"),
        [[TITLES[scheduler], *_cells(outcome)] for scheduler, outcome in outcomes.items()],
        {
            "every gang finishes, and none is left partly bound": whole,
            f"the nodes are used {_TARGET:.0%} of the time": ours.utilisation >= _TARGET,
        },
    )
