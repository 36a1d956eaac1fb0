"""Pods that end: what their release costs, and whether the bridge's memory levels off."""

import asyncio
import time

from bench import metrics
from bench.pods import BRIDGE, single_pod
from bench.report import Report
from bench.site import Site
from lab.shell import wait_for

_FINISHED = 1000
_SHORT_LIVED, _AT_ONCE, _SAMPLES = 50_000, 100, 10
_BUSY_NODES = 48


async def release(site: Site) -> Report:
    await site.make_busy(_BUSY_NODES)
    async with site.scheduler(BRIDGE, clean_up=False) as process:
        await site.create_all(single_pod(BRIDGE, f"p{number}") for number in range(_FINISHED))
        await site.until(lambda: len(site.bound_at) == _FINISHED, 600)
        await site.until_idle(process)
        before, began = await metrics.requests(), time.monotonic()
        await site.finish([*site.bound_at])
        finished = time.monotonic()

        def released() -> bool:
            return not any(name.startswith("team-") for name in site.jobs("running"))

        await asyncio.to_thread(wait_for, "the releases", released, 600)
        lag, calls = (
            time.monotonic() - finished,
            (await metrics.requests()).cancels - before.cancels,
        )
    return Report(
        ("Pods", "They finish within", "The last release follows by", "Calls that cancel"),
        [(_FINISHED, f"{finished - began:.1f} s", f"{lag:.1f} s", f"{calls:.0f}")],
        {"a call releases at least 5 jobs on average": calls <= _FINISHED / 5},
    )


async def memory(site: Site) -> Report:
    # With the defaults, the cap on job records would allow 17 pods a second.
    await site.configure_slurm("MaxJobCount=100000\nMinJobAge=10")
    await site.make_busy(_BUSY_NODES)
    sizes, began = dict[int, float](), time.monotonic()
    async with site.scheduler(BRIDGE, clean_up=False) as process:
        for first in range(0, _SHORT_LIVED, _AT_ONCE):
            names = [f"p{number}" for number in range(first, first + _AT_ONCE)]
            made = site.create_all(single_pod(BRIDGE, name) for name in names)
            await site.until(lambda: len(site.bound_at) == first + _AT_ONCE, after=made)  # noqa: B023
            await site.finish(names)
            await asyncio.gather(*(site.kube("DELETE", site.path_of(name)) for name in names))
            if not (done := first + _AT_ONCE) % (_SHORT_LIVED // _SAMPLES):
                sizes[done] = process.resident_mb
    half, last = sizes[_SHORT_LIVED // 2], sizes[_SHORT_LIVED]
    rate = f"{_SHORT_LIVED / (time.monotonic() - began):.0f} pods a second"
    return Report(
        ("Pods", *(f"{count:,}" for count in sizes)),
        [(f"MB, at {rate}", *(f"{size:.0f}" for size in sizes.values()))],
        {"memory grows by under 5% in the second half": last <= 1.05 * half},
    )
