"""One pod's latency: on an idle node, after another pod, from the queue, and under load."""

import asyncio
import random
import time
from statistics import median, quantiles

from bench import metrics
from bench.pods import BRIDGE, DEFAULT, PodMaker, single_pod
from bench.report import Report, milliseconds, seconds
from bench.site import Site

_ROUNDS, _PODS_A_ROUND = 3, 20
_BUSY_NODES = 48
_SUCCESSORS, _FEW_NODES = 100, 4
_RELEASES = 300
_CHURN_PODS, _CHURN_NODES = 400, 2


async def one_by_one(
    site: Site, scheduler: str, count: int, pod: PodMaker = single_pod
) -> list[float]:
    samples = []
    for number in range(count + 2):
        began = time.monotonic()
        name = await site.create(pod(scheduler, f"p{number}"))
        await site.until(lambda: name in site.bound_at)  # noqa: B023
        samples.append(site.bound_at[name] - began)
        await asyncio.sleep(random.uniform(0.1, 0.5))  # noqa: S311
    return samples[2:]  # the first ones open connections


async def idle(site: Site) -> Report:
    await site.make_busy(_BUSY_NODES)
    theirs, ours = [], []
    for _ in range(_ROUNDS):
        async with site.scheduler(DEFAULT):
            theirs += await one_by_one(site, DEFAULT, _PODS_A_ROUND)
        async with site.scheduler(BRIDGE):
            ours += await one_by_one(site, BRIDGE, _PODS_A_ROUND)
    async with site.scheduler(BRIDGE, fast_path="false"):
        queued = await one_by_one(site, BRIDGE, _PODS_A_ROUND // 2)
    variants = {"slurm-bridge": ours, "slurm-bridge, submit only": queued, "kube-scheduler": theirs}
    base = median(theirs)
    return Report(
        ("Scheduler", "Created to bound", "Ratio"),
        [(k, milliseconds(v), f"{median(v) / base:.1f}") for k, v in variants.items()],
        {"at most 4 times kube-scheduler's median": median(ours) <= 4 * base},
        bars=(
            "Created to bound, ms",
            {k: median(v) * 1000 for k, v in variants.items() if v is not queued},
        ),
    )


async def successor(site: Site, *, arrivals: bool = True) -> Report:
    """Each pod fills a node. They queue for a few nodes, and end at random times."""
    await site.make_busy(_BUSY_NODES, arrivals=arrivals)
    await site.add_partition("few", _FEW_NODES, cpus=1)
    rng, ended, samples = random.Random(0), set[str](), []  # noqa: S311
    async with site.scheduler(BRIDGE, clean_up=False, partition="few"):
        await site.create_all(single_pod(BRIDGE, f"p{n}") for n in range(_FEW_NODES + _SUCCESSORS))
        await site.until(lambda: len(site.bound_at) == _FEW_NODES)
        for _ in range(_SUCCESSORS):
            await asyncio.sleep(rng.uniform(0, 3))  # any moment between two of Slurm's passes
            ended.add(name := min(site.bound_at.keys() - ended, key=site.bound_at.__getitem__))
            began = time.monotonic()
            await site.until(
                lambda: len(site.bound_at) == _FEW_NODES + len(ended), after=site.finish([name])
            )
            samples.append(max(site.bound_at.values()) - began)
    p95 = quantiles(samples, n=20)[-1]
    return Report(
        ("Pods", "A pod's end to its successor's bind", "p95"),
        [(len(samples), seconds(samples), f"{p95:.2f} s")],
        {"a p95 under 3 s": p95 < 3},
    )


def delays(site: Site, names: list[str]) -> list[float]:
    """Seconds from each job's start to its pod's bind.

    Jobs that backfill started are left out, because Slurm does not log their start.
    """
    starts = metrics.job_starts(site.lab)
    timed = (name for name in names if site.job_of[name] in starts)
    return [site.bound_at[name] - starts[site.job_of[name]] for name in timed]


async def from_the_queue(site: Site) -> Report:
    await site.add_nodes(10)
    async with site.scheduler(BRIDGE):
        pods = (single_pod(BRIDGE, f"p{number}", priority="0") for number in range(_RELEASES))
        names = await asyncio.gather(*map(site.create, pods))
        await site.until(lambda: len(site.job_of) == _RELEASES)
        await asyncio.sleep(10)  # so that no job is new any more
        for name in names:
            await site.slurm("POST", f"job/{site.job_of[name]}", {"hold": False})
            await asyncio.sleep(random.uniform(0, 0.4))  # noqa: S311
        await site.until(lambda: len(site.bound_at) == _RELEASES)
        samples = delays(site, names)
    p99 = quantiles(samples, n=100)[-1]
    return Report(
        ("Jobs", "The job's start to bound", "p99"),
        [(len(samples), milliseconds(samples), f"{p99 * 1000:.0f} ms")],
        {"a median of 300 ms": median(samples) <= 0.3, "a p99 of 1 s": p99 <= 1},
    )


async def saturated(site: Site) -> Report:
    """Pods and native jobs arrive at about the rate that two nodes can take."""
    await site.add_nodes(_CHURN_NODES, cpus=8)
    rng = random.Random(0)  # noqa: S311

    async def pod(name: str, lifetime: float) -> None:
        await site.create(single_pod(BRIDGE, name))
        await site.until(lambda: name in site.bound_at)
        await asyncio.sleep(lifetime)
        await site.finish([name])

    async def native(lifetime: float) -> None:
        job = await site.native(cpus_per_task=2)
        await asyncio.sleep(lifetime)
        await site.slurm("DELETE", f"job/{job}")

    async with site.scheduler(BRIDGE):
        async with asyncio.TaskGroup() as tasks:
            for number in range(_CHURN_PODS):
                tasks.create_task(pod(f"p{number}", rng.uniform(1, 3)))
                if number % 20 == 0:
                    tasks.create_task(native(rng.uniform(1, 3)))
                await asyncio.sleep(rng.expovariate(6))
        counts = await metrics.requests()
    share = counts.misses / max(counts.allocations, 1)
    return Report(
        ("Pods", "Tried at once", "Missed"),
        [(_CHURN_PODS, f"{counts.allocations:.0f}", f"{counts.misses:.0f} ({share:.1%})")],
        {"under 2% of the attempts miss": share < 0.02},
    )
