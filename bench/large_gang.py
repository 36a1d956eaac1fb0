"""How long a gang of 256 pods takes to be bound, from the moment that Slurm starts its job."""

import asyncio
import time
from statistics import median

from bench.pods import BRIDGE, DEFAULT, gang_member
from bench.report import Report, seconds
from bench.site import Site

_SIZE = 256
_NODES = 32
_RUNS = 5
_TARGET_SECONDS = 3
_LIMITS = {"cpu": 1, "memory": "1Gi", "nvidia.com/gpu": 1}


async def _create(site: Site, scheduler: str) -> list[str]:
    pods = (gang_member(scheduler, "gang", _SIZE, n, _LIMITS, priority="0") for n in range(_SIZE))
    return await asyncio.gather(*map(site.create, pods))


async def _time_bridge(site: Site) -> float:
    names = await _create(site, BRIDGE)
    await site.until(lambda: len(site.job_of) == _SIZE)
    await asyncio.sleep(5)  # the job waits in the queue for a while
    await site.slurm("POST", f"job/{site.job_of[names[0]]}", {"hold": False})
    pending_at = time.monotonic()
    async with asyncio.timeout(60):
        while True:  # timing from the last poll that saw it pending overstates the delay
            asked_at = time.monotonic()
            if ["RUNNING"] in [
                job["state"] for job in (await site.slurm("GET", "jobs/state/"))["jobs"]
            ]:
                break
            pending_at = asked_at
            await asyncio.sleep(0.02)
    await site.until(lambda: len(site.bound_at) == _SIZE)
    return max(site.bound_at.values()) - pending_at


async def _time_kube_scheduler(site: Site) -> float:
    """Seconds from its first bind to its last. All of the pods exist before it starts."""
    await _create(site, DEFAULT)
    async with site.scheduler(DEFAULT):
        await site.until(lambda: len(site.bound_at) == _SIZE)
        return max(site.bound_at.values()) - min(site.bound_at.values())


async def run(site: Site) -> Report:
    site.lab.add_nodes([f"n{number}" for number in range(_NODES)], gpus=8)
    ours, theirs = [], []
    for _ in range(_RUNS):
        async with site.scheduler(BRIDGE):
            ours.append(await _time_bridge(site))
        theirs.append(await _time_kube_scheduler(site))
    ratio = f"{median(ours) / median(theirs):.2f}"
    return Report(
        ("Scheduler", "From", "To the last bind", "Ratio"),
        [
            ("slurm-bridge", "the job's start", seconds(ours), ratio),
            ("kube-scheduler", "its first bind", seconds(theirs), "1"),
        ],
        {f"{_SIZE} pods are bound within {_TARGET_SECONDS} s": max(ours) <= _TARGET_SECONDS},
    )
