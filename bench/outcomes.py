"""What it costs a backlog of short pods to record their outcomes."""

import asyncio
import time
from dataclasses import dataclass
from statistics import median

from bench.pods import BRIDGE, single_pod
from bench.report import Report
from bench.site import Site
from bench.throughput import median_and_range
from lab.shell import wait_for

_ROUNDS, _PODS, _BUSY_NODES = 3, 800, 48


@dataclass(frozen=True)
class _Result:
    rate: float  # pods a second, from the first bind to the last release
    lag: float  # seconds from then until sacct has the last result
    cpu_ms: float  # the bridge's, for each pod, with all that it does in the background


async def _run(site: Site, prefix: str, *, recorded: bool) -> _Result:
    """Each pod ends as soon as it is bound, and is then deleted."""
    bound, names = asyncio.Queue[str](), [f"{prefix}-{number}" for number in range(_PODS)]
    site.on_bound = bound.put_nowait
    await site.create_all(single_pod(BRIDGE, name) for name in names)

    async def live(name: str) -> None:
        await site.finish([name])
        await site.kube("DELETE", site.path_of(name))

    def released() -> bool:
        return not any(f"/{prefix}-" in name for name in site.jobs("PD,R"))

    def in_sacct() -> bool:
        lines = site.lab.slurm.run("sacct", "-nPXa", "-Snow-1hour", "-oJobName,Comment").split()
        return sum(f"/{prefix}-" in line and line.endswith("|Completed") for line in lines) == _PODS

    async with site.scheduler(BRIDGE, record_outcomes=str(recorded)) as process:
        at_start = process.cpu_seconds
        async with asyncio.timeout(600), asyncio.TaskGroup() as tasks:
            for _ in names:
                tasks.create_task(live(await bound.get()))
        await asyncio.to_thread(wait_for, "the releases", released, 600)
        ended = time.monotonic()
        if recorded:
            await asyncio.to_thread(wait_for, "the results", in_sacct, 600)
        rate, lag = _PODS / (ended - min(site.bound_at.values())), time.monotonic() - ended
        await site.until_idle(process)  # or its events would be a cost of the next run
        cpu_ms = (process.cpu_seconds - at_start) * 1000 / _PODS
    return _Result(rate, lag, cpu_ms)


async def run(site: Site) -> Report:
    # With the defaults, the cap on job records would allow 17 pods a second.
    await site.configure_slurm("MaxJobCount=100000\nMinJobAge=10")
    await site.make_busy(_BUSY_NODES)
    runs: dict[bool, list[_Result]] = {True: [], False: []}
    for number in range(2 * _ROUNDS):
        recorded = number % 4 in (0, 3)  # each goes first in turn
        runs[recorded].append(await _run(site, f"r{number}", recorded=recorded))
    rates = {recorded: [each.rate for each in found] for recorded, found in runs.items()}
    ratio = median(rates[False]) / median(rates[True])
    lag = f"{median(each.lag for each in runs[True]):.0f} s"
    cpu = {key: f"{median(each.cpu_ms for each in found):.1f} ms" for key, found in runs.items()}
    return Report(
        (
            "recordOutcomes",
            "Pods a second",
            "Time for the backlog",
            "CPU a pod",
            "sacct is complete after",
        ),
        [
            ("true", median_and_range(rates[True]), f"{ratio:.2f}", cpu[True], lag),
            ("false", median_and_range(rates[False]), "1.00", cpu[False], ""),
        ],
        {"the backlog takes under 15% longer": ratio < 1.15},
    )
