"""Gangs of 2 to 6 pods, submitted together to a cluster that cannot hold them all.

The experiment is from the authors of the Fluence scheduler. Here a pod fills a node, and a gang's
work takes a fixed time once all of its pods are bound.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from bench.pods import BRIDGE, DEFAULT, member
from bench.report import Report
from bench.site import TITLES, Site

_NODES = 6
_SIZES = range(2, 7)
_ROUNDS = (3, 5, 10)
_WORK_SECONDS = 2
_STALL_SECONDS = 30  # kube-scheduler retries a pod at least every 10 s while pods come and go
_NOISE = 1.1


@dataclass(frozen=True)
class _Outcome:
    gangs: int
    finished: int
    partly_bound: int
    makespan: float
    utilisation: float


async def _compete(site: Site, scheduler: str, rounds: int) -> _Outcome:
    sizes = {f"r{number}-s{size}": size for number in range(rounds) for size in _SIZES}
    order = [(gang, number) for gang, size in sizes.items() for number in range(size)]
    order.sort(key=lambda pair: pair[1])  # the first pod of each gang, then the second, and so on
    ended: dict[str, float] = {}

    def bound(gang: str) -> int:
        return sum(f"{gang}-{number}" in site.bound_at for number in range(sizes[gang]))

    async def work(gang: str) -> None:
        await site.until(lambda: bound(gang) == sizes[gang], 900)
        await asyncio.sleep(_WORK_SECONDS)
        ended[gang] = time.monotonic()
        await site.finish([f"{gang}-{number}" for number in range(sizes[gang])])

    began = time.monotonic()
    workers = [asyncio.create_task(work(gang)) for gang in sizes]
    for gang, number in order:
        limits = {"cpu": 8, "memory": "1Gi"}
        await site.create(member(scheduler, gang, sizes[gang], number, limits, timelimit="1"))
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
    return [*counts, f"{outcome.makespan:.1f} s", f"{each:.2f} s", f"{outcome.utilisation:.0%}"]


async def run(site: Site) -> Report:
    site.lab.add_nodes([f"n{number}" for number in range(_NODES)])
    columns = ("Finished", "Partly bound", "Makespan", "Per gang", "Utilisation")
    report, ours = Report(("Scheduler", *columns)), []
    for scheduler in (BRIDGE, DEFAULT):
        for rounds in _ROUNDS:
            async with site.scheduler(scheduler):
                outcome = await _compete(site, scheduler, rounds)
            report.rows.append([TITLES[scheduler], *_cells(outcome)])
            ours += [outcome] if scheduler == BRIDGE else []
    growth = (ours[-1].makespan / ours[-1].gangs) / (ours[0].makespan / ours[0].gangs)
    report.targets = {
        "every gang finishes, and none is left partly bound": all(
            (each.finished, each.partly_bound) == (each.gangs, 0) for each in ours
        ),
        f"time per gang does not grow with the queue ({growth:.2f} times)": growth <= _NOISE,
    }
    return report
