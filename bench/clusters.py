"""Two Slurm clusters: what a hang of one costs the other, and how long a failover takes."""

import asyncio
import contextlib
import json
import random
import time
from collections.abc import AsyncIterator, Sequence
from statistics import median

from bench.pods import BRIDGE, single_pod
from bench.report import Report, milliseconds, seconds
from bench.site import Site
from lab.second_cluster import EAST, WEST
from lab.shell import LabError

_ROUNDS, _PODS_A_ROUND, _WARM_UP = 5, 30, 2
_FAILOVER_SECONDS, _FAILOVERS, _HANGS = 5, 10, 4


@contextlib.asynccontextmanager
async def _serving(site: Site, order: Sequence[str], **settings: str) -> AsyncIterator[None]:
    """Run a bridge for both clusters. East has room for every pod, and west has one node."""
    lab = site.lab
    await asyncio.to_thread(lab.add_second_cluster)
    await site.add_nodes(4)
    await asyncio.to_thread(lab.add_nodes, ["w2"], cluster=lab.west)
    entries = sorted(lab.clusters, key=lambda entry: order.index(entry["name"]))
    async with site.scheduler(BRIDGE, clean_up=True, clusters=json.dumps(entries), **settings):
        yield


@contextlib.asynccontextmanager
async def _west_hanging(site: Site) -> AsyncIterator[None]:
    slurmctld = site.lab.daemons[f"slurmctld-{WEST}"]
    await asyncio.to_thread(slurmctld.pause)
    try:
        yield
    finally:
        await asyncio.to_thread(slurmctld.resume)


async def _create(site: Site, name: str, *clusters: str) -> str:
    pod = single_pod(BRIDGE, name)
    if clusters:
        pod["metadata"]["annotations"]["slurm-bridge/clusters"] = ",".join(clusters)
    return await site.create(pod)


async def _time_to_bind(site: Site, name: str, *clusters: str, expected: str = EAST) -> float:
    began = time.monotonic()
    await _create(site, name, *clusters)
    await site.until(lambda: name in site.bound_at, 60)
    labels = (await site.kube("GET", site.path_of(name)))["metadata"]["labels"]
    if (actual := labels.get("slurm-bridge/cluster")) != expected:
        raise LabError(f"the pod {name} ran in {actual}, and not in {expected}")
    return site.bound_at[name] - began


async def _one_by_one(site: Site, *clusters: str) -> list[float]:
    samples = []
    for number in range(_WARM_UP + _PODS_A_ROUND):
        samples.append(await _time_to_bind(site, f"p{number}", *clusters))
        await asyncio.sleep(random.uniform(0.05, 0.2))  # noqa: S311
    return samples[_WARM_UP:]


async def hanging(site: Site, *, first: bool) -> Report:
    """West hangs, and is the first or the second in the list. The pods all run in east."""
    usual, hung, passed = [], [], []
    async with _serving(site, (WEST, EAST) if first else (EAST, WEST)):
        for _ in range(_ROUNDS):
            await _time_to_bind(site, "running", WEST, expected=WEST)
            usual += await _one_by_one(site, *([EAST] if first else []))
            await site.clear()
            await _time_to_bind(site, "running", WEST, expected=WEST)
            async with _west_hanging(site):
                stuck = await _create(site, "stuck", WEST)  # so that calls to west are in flight
                if first:  # the bridge cannot know of the hang until a call has gone unanswered
                    passed.append(await _time_to_bind(site, "passing"))
                hung += await _one_by_one(site)
            await site.until(lambda: stuck in site.bound_at)  # noqa: B023
            await site.clear()
    ratio = median(hung) / median(usual)
    report = Report(
        ("West", "Created to bound in east", "Ratio"),
        [("answers", milliseconds(usual), "1.00"), ("hangs", milliseconds(hung), f"{ratio:.2f}")],
        {"within 10% of the usual median": ratio <= 1.1},
    )
    if passed:
        report.rows.append(("has just begun to hang, and is tried first", seconds(passed), ""))
    return report


async def failover(site: Site) -> Report:
    """Each pod goes to west first, and runs in east."""
    full, hung = [], []
    settings = {"failover_seconds": str(_FAILOVER_SECONDS), "exclusive": "true"}
    async with _serving(site, (WEST, EAST), **settings):
        for _ in range(_HANGS):
            await _time_to_bind(site, "trial", WEST, expected=WEST)
            await site.clear()
            async with _west_hanging(site):
                hung.append(await _time_to_bind(site, "moving"))
        await site.clear()
        await _time_to_bind(site, "holder", WEST, expected=WEST)
        for number in range(_FAILOVERS):
            full.append(await _time_to_bind(site, name := f"p{number}"))
            await site.finish([name])
            await asyncio.sleep(random.uniform(0, 1))  # noqa: S311
    limit = _FAILOVER_SECONDS + 3
    return Report(
        ("The first cluster", "failoverSeconds", "Created to bound in the second"),
        [
            ("is full", _FAILOVER_SECONDS, seconds(full)),
            ("hangs", _FAILOVER_SECONDS, seconds(hung)),
        ],
        {"each within failoverSeconds plus 3 s": max(full + hung) <= limit},
    )
