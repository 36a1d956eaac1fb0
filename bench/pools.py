"""Small pods in pools: one pod's latency, a backlog, and a steady load of short pods."""

import asyncio
import random
import time
from statistics import mean, median

from bench import metrics
from bench.latency import one_by_one
from bench.pods import BRIDGE, DEFAULT, pooled_pod
from bench.report import Report, milliseconds
from bench.site import Site
from bench.throughput import Result, median_and_range, run_backlog

_ROUNDS, _PODS_A_ROUND, _WARM_UP = 3, 30, 90
_BUSY_NODES = 64  # kubelet takes 110 pods on each
_BACKLOG = 5000
_SHORT_PODS, _PODS_A_SECOND, _LIFETIME = 10_000, 30, (10, 30)
_MILLICORES = (100, 250, 500)


async def _warm_up(site: Site, scheduler: str) -> None:
    """Leave each tenant's pool with room, as pods that have just finished do."""
    await site.create_all(pooled_pod(scheduler, f"w{number}") for number in range(_WARM_UP))
    await site.until(lambda: len(site.bound_at) == _WARM_UP)
    await site.finish([f"w{number}" for number in range(_WARM_UP) if number % 5])
    await asyncio.sleep(8)  # by then a pool has released the jobs that it does not need


async def warm(site: Site) -> Report:
    await site.make_busy(_BUSY_NODES)
    theirs, ours, requested = [], [], 0.0
    for _ in range(_ROUNDS):
        async with site.scheduler(DEFAULT):
            await _warm_up(site, DEFAULT)
            theirs += await one_by_one(site, DEFAULT, _PODS_A_ROUND, pooled_pod)
        async with site.scheduler(BRIDGE):
            await _warm_up(site, BRIDGE)
            before = await metrics.requests()
            ours += await one_by_one(site, BRIDGE, _PODS_A_ROUND, pooled_pod)
            requested += (await metrics.requests()).slurm_writes - before.slurm_writes
    base = median(theirs)
    return Report(
        ("Scheduler", "Created to bound", "Ratio", "Writes to Slurm"),
        [
            ("slurm-bridge", milliseconds(ours), f"{median(ours) / base:.2f}", f"{requested:.0f}"),
            ("kube-scheduler", milliseconds(theirs), "1.00", ""),
        ],
        {
            "at most 1.5 times kube-scheduler's median": median(ours) <= 1.5 * base,
            "no write to Slurm": not requested,
        },
    )


def backlog() -> Report:
    variants = ("slurm-bridge", "kube-scheduler", "kube-scheduler, unthrottled")
    runs: dict[str, list[Result]] = {variant: [] for variant in variants}
    for number in range(_ROUNDS):
        for variant, found in runs.items():
            if variant != "kube-scheduler" or not number:  # its rate is that of its limiter
                found.append(run_backlog(variant, _BACKLOG, _BUSY_NODES, busy=True, pod=pooled_pod))
    ours, base, unthrottled = (median(each.rate for each in found) for found in runs.values())
    rows = [
        (
            variant,
            median_and_range([each.rate for each in found]),
            f"{median(each.rate for each in found) / base:.2f}",
            f"{median(each.cpu_ms for each in found):.1f} ms",
            found[0].requests,
        )
        for variant, found in runs.items()
    ]
    return Report(
        ("Scheduler", "Pods a second", "Ratio", "CPU a pod", "Requests a pod: Slurm, Kubernetes"),
        [*rows, ("The bridge against unthrottled", "", f"{ours / unthrottled:.2f}", "", "")],
        {"2.5 times kube-scheduler's rate": ours >= 2.5 * base},
    )


def _booked_cpus(site: Site) -> int:
    found = site.lab.slurm.run("squeue", "--noheader", "--states=running", "--format=%C %j")
    return sum(int(line.split()[0]) for line in found.splitlines() if "/pool/" in line)


async def steady(site: Site) -> Report:
    await site.make_busy(_BUSY_NODES)
    rng, running, ratios = random.Random(0), dict[str, int](), []  # noqa: S311
    bound = asyncio.Queue[str]()
    sizes = {f"p{number}": rng.choice(_MILLICORES) for number in range(_SHORT_PODS)}
    site.on_bound = bound.put_nowait

    async def live(name: str) -> None:
        running[name] = sizes[name]
        await asyncio.sleep(rng.uniform(*_LIFETIME))
        del running[name]
        await site.finish([name])
        await site.kube("DELETE", site.path_of(name))

    async def kubelets(tasks: asyncio.TaskGroup) -> None:
        for _ in sizes:
            tasks.create_task(live(await bound.get()))

    async def sample(until: float) -> None:
        await asyncio.sleep(2 * max(_LIFETIME))
        while time.monotonic() < until:
            booked = await asyncio.to_thread(_booked_cpus, site)
            ratios.append(booked * 1000 / sum(running.values()))
            await asyncio.sleep(5)

    async with site.scheduler(BRIDGE, clean_up=False), asyncio.timeout(1800):
        began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(kubelets(tasks))
            tasks.create_task(sample(began + _SHORT_PODS / _PODS_A_SECOND))
            for number, (name, millicores) in enumerate(sizes.items()):
                await asyncio.sleep(began + number / _PODS_A_SECOND - time.monotonic())
                tasks.create_task(site.create(pooled_pod(BRIDGE, name, millicores)))
    names = site.lab.slurm.run("sacct", "-nPXa", "-Snow-1hour", "-oJobName")
    records = sum("/pool/" in name for name in names.split())
    booked = f"{mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    return Report(
        ("Pods", "Job records", "Booked over requested CPU"),
        [(f"{_SHORT_PODS:,}", records, booked)],
        {"under 200 records": records < 200, "under 1.25 times the CPU": mean(ratios) < 1.25},
    )
