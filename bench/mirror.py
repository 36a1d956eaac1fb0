"""What the mirror of 10,000 native jobs costs, at rest and for each pod, and how soon it follows.

Two bridges take turns, one with the mirror and one without. The other is stopped meanwhile.
"""

import asyncio
import random
import signal
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from statistics import median

import yaml

from bench import metrics, runtime
from bench.latency import one_by_one
from bench.pods import Json, single_pod
from bench.report import Report, milliseconds, seconds
from bench.site import Site, is_leader
from lab.shell import LabError, wait_for

_JOBS = 10_000
_ROUNDS, _PODS_A_ROUND, _REST_SECONDS = 4, 35, 10
_CHANGES = 8
_OBJECTS = "/apis/slurm-bridge.internal/v1/namespaces/default/slurmjobs"


@dataclass
class _Bridge:
    name: str
    port: int
    process: asyncio.subprocess.Process
    latencies: list[float] = field(default_factory=list)
    cpu_seconds: float = 0
    reads: float = 0
    writes: float = 0


async def _start(site: Site, name: str, port: int, **settings: str) -> _Bridge:
    await site.add_partition(name, 2, cpus=32)
    process = await site.start_bridge(
        port, scheduler_name=name, partition=name, leader_election="false", **settings
    )
    await asyncio.to_thread(wait_for, "the bridge", lambda: is_leader(site.lab, port))
    await site.until_idle(site.process_stats(process))
    process.send_signal(signal.SIGSTOP)
    return _Bridge(name, port, process)


async def _until(check: Callable[[], Awaitable[bool]], gap: float, limit: float) -> None:
    async with asyncio.timeout(limit):
        while not await check():  # noqa: ASYNC110
            await asyncio.sleep(gap)


async def _prepare(site: Site) -> tuple[_Bridge, _Bridge, list[int]]:
    await site.configure_slurm("MaxJobCount=100000")
    crd, _ = yaml.safe_load_all((runtime.ROOT / "manifests/crds/slurmjobs.yaml").read_text())
    await site.kube("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    await site.add_partition("full", 2, cpus=32)
    plain = await _start(site, "plain", 8080)
    settings = {"mirror_namespace": "default", "mirror_max_jobs": str(_JOBS + _CHANGES)}
    mirror = await _start(site, "mirror", 8081, mirror_jobs="true", **settings)
    ids = await asyncio.gather(*(site.native(partition="full") for _ in range(_JOBS)))

    def all_have_a_reason() -> bool:
        return "None" not in site.lab.slurm.run("squeue", "-h", "-tPD", "-o%r")

    async def all_are_shown() -> bool:
        listed = await site.kube("GET", f"{_OBJECTS}?limit=1")
        return bool(listed["metadata"].get("remainingItemCount", 0) + 1 >= _JOBS)

    await asyncio.to_thread(wait_for, "Slurm's reasons", all_have_a_reason, 300)
    mirror.process.send_signal(signal.SIGCONT)
    await _until(all_are_shown, 5, 1800)
    mirror.process.send_signal(signal.SIGSTOP)
    return plain, mirror, ids


async def _take_turn(site: Site, bridge: _Bridge, turn: int) -> None:
    def pod(scheduler: str, name: str) -> Json:
        return single_pod(scheduler, f"{scheduler}-{turn}-{name}")

    stats = site.process_stats(bridge.process)
    bridge.process.send_signal(signal.SIGCONT)
    await asyncio.sleep(4)  # in which it catches up with the other's pods
    before, cpu = await metrics.requests(bridge.port), stats.cpu_seconds
    await asyncio.sleep(_REST_SECONDS)
    bridge.cpu_seconds += stats.cpu_seconds - cpu
    after = await metrics.requests(bridge.port)
    bridge.reads += after.slurm - before.slurm
    bridge.writes += after.writes - before.writes
    bridge.latencies += await one_by_one(site, bridge.name, _PODS_A_ROUND, pod)
    await site.finish(site.present & site.bound_at.keys())
    await site.kube("DELETE", "/api/v1/namespaces/default/pods")
    left = ("squeue", "--noheader", f"--partition={bridge.name}")
    await asyncio.to_thread(wait_for, "the releases", lambda: not site.lab.slurm.run(*left))
    bridge.process.send_signal(signal.SIGSTOP)


async def _time_to_show(site: Site, job: int, state: str) -> float:
    async def is_shown() -> bool:
        try:
            return bool((await site.kube("GET", f"{_OBJECTS}/{job}"))["status"]["state"] == state)
        except LabError:  # it is not there yet
            return False

    began = time.monotonic()
    await _until(is_shown, 0.05, 120)
    return time.monotonic() - began


async def _changes(site: Site, ids: list[int]) -> list[float]:
    async def change(job: int) -> list[float]:
        await asyncio.sleep(random.uniform(0, 5))  # noqa: S311
        await site.slurm("DELETE", f"job/{job}")
        ended = await _time_to_show(site, job, "CANCELLED")
        return [ended, await _time_to_show(site, await site.native(partition="full"), "PENDING")]

    pairs = await asyncio.gather(*map(change, random.sample(ids, _CHANGES)))
    return [each for pair in pairs for each in pair]


async def run(site: Site) -> Report:
    plain, mirror, ids = await _prepare(site)
    for turn in range(_ROUNDS):
        for bridge in (plain, mirror) if turn % 2 else (mirror, plain):
            await _take_turn(site, bridge, turn)
    mirror.process.send_signal(signal.SIGCONT)
    delays, rest = await _changes(site, ids), _ROUNDS * _REST_SECONDS
    both = (plain, mirror)
    ratio = median(mirror.latencies) / median(plain.latencies)
    return Report(
        ("Measure", "Without the mirror", "With it"),
        [
            ("A pod, created to bound", *(milliseconds(each.latencies) for each in both)),
            ("The ratio of the medians", "", f"{ratio:.2f}"),
            ("CPU at rest", *(f"{each.cpu_seconds / rest:.1%} of a core" for each in both)),
            ("Slurm requests a second at rest", *(f"{each.reads / rest:.1f}" for each in both)),
            ("Writes at rest", *(f"{each.writes:.0f}" for each in both)),
            ("Peak memory", *(f"{site.process_stats(b.process).peak_mb:.0f} MB" for b in both)),
            ("A submission or a cancel, until it shows", "", seconds(delays)),
        ],
        {
            "pod latency changes by under 10%": ratio < 1.1,
            "the mirror takes under 3% of a core at rest": (
                mirror.cpu_seconds - plain.cpu_seconds < 0.03 * rest
            ),
            "it writes nothing at rest": not mirror.writes,
            "a change shows within 10 s": max(delays) < 10,
        },
    )
