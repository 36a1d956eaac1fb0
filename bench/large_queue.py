"""5,000 pods and 5,000 native jobs wait for one full node.

This measures a restart of the bridge, its cost while idle, and the latency of new pods.
"""

import asyncio
import random
import time

import aiohttp

from bench import metrics
from bench.latency import delays
from bench.pods import BRIDGE, single_pod
from bench.report import Report, milliseconds
from bench.site import Site
from lab.shell import wait_for

_QUEUE_LENGTH = 5000
_IDLE_SECONDS = 60
_ARRIVALS = 20
_SETTINGS = {"leader_election": "false"}  # lease renewals would be the only writes while idle


async def _probe(durations: list[float]) -> None:
    """Time each liveness probe. A stall of the event loop shows as a slow probe."""
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        while True:
            began = time.monotonic()
            async with session.get("http://127.0.0.1:8080/healthz"):
                durations.append(time.monotonic() - began)
            await asyncio.sleep(0.02)


async def _until_no_writes(seconds: float) -> None:
    async with asyncio.timeout(900):
        earlier = -1.0
        while (writes := (await metrics.requests()).writes) != earlier:
            earlier = writes
            await asyncio.sleep(seconds)


async def _fill(site: Site) -> None:
    # At the default depth of 100, Slurm itself would reach a new job only once a minute.
    await site.configure_slurm("MaxJobCount=100000\nSchedulerParameters=default_queue_depth=20000")
    await site.add_nodes(10)
    site.lab.slurm.run("scontrol", "create", "PartitionName=full", "Nodes=n0")
    site.lab.slurm.run("scontrol", "update", "PartitionName=simulated", "Nodes=n[1-9]")
    await asyncio.gather(
        *(site.native(partition="full", cpus_per_task=32) for _ in range(_QUEUE_LENGTH))
    )
    await site.create_all(
        single_pod(BRIDGE, f"w{n}", partition="full") for n in range(_QUEUE_LENGTH)
    )
    process = await site.start_bridge(8080, **_SETTINGS)
    await site.until(lambda: len(site.job_of) == _QUEUE_LENGTH, 900)

    def all_have_a_reason() -> bool:
        return "None" not in site.lab.slurm.run("squeue", "-h", "-tPD", "-o%r")

    await asyncio.to_thread(wait_for, "Slurm's reasons", all_have_a_reason, 300)
    process.kill()
    await process.wait()


async def run(site: Site) -> Report:
    await _fill(site)
    began, probes = time.monotonic(), list[float]()
    process = site.process_stats(await site.start_bridge(8080, **_SETTINGS))
    probing = asyncio.create_task(_probe(probes))
    await site.until(
        lambda: "first" in site.bound_at, 600, after=site.create(single_pod(BRIDGE, "first"))
    )
    first_bind = site.bound_at["first"] - began
    await site.until_leading()
    await _until_no_writes(10)
    probes_passed = probing.cancel()

    before, cpu = await metrics.requests(), process.cpu_seconds
    await asyncio.sleep(_IDLE_SECONDS)
    core, after = (process.cpu_seconds - cpu) / _IDLE_SECONDS, await metrics.requests()
    rate, writes = (after.slurm - before.slurm) / _IDLE_SECONDS, after.writes - before.writes

    names = [f"new{number}" for number in range(_ARRIVALS)]
    for name in names:
        await site.until(lambda: name in site.bound_at, after=site.create(single_pod(BRIDGE, name)))  # noqa: B023
        await asyncio.sleep(random.uniform(0, 1))  # noqa: S311
    arrivals = delays(site, names)
    return Report(
        ("When", "Measure", "Value"),
        [
            ("A restart", "The slowest probe", f"{max(probes) * 1000:.0f} ms"),
            ("", "Process start to a new pod's bind", f"{first_bind:.1f} s"),
            ("", "Peak memory", f"{process.peak_mb:.0f} MB"),
            ("At rest", "CPU", f"{core:.1%} of a core"),
            ("", "Slurm requests a second", f"{rate:.1f}"),
            ("", f"Writes in {_IDLE_SECONDS} s", f"{writes:.0f}"),
            ("A new pod", f"Its job's start to bound, of {len(arrivals)}", milliseconds(arrivals)),
            ("", "The slowest", f"{max(arrivals) * 1000:.0f} ms"),
        ],
        {
            "the loop never stalls for 250 ms": probes_passed and max(probes) < 0.25,
            "memory is under 300 MB": process.peak_mb < 300,
            "under 5% of a core at rest": core < 0.05,
            "at most 20 requests a second, and no writes": rate <= 20 and not writes,
            "a new pod is bound within 1 s of its job's start": max(arrivals) <= 1,
        },
    )
