"""What the mirror of 10,000 native jobs costs, at rest and for each pod, and how soon it follows.

Two bridges take turns, one with the mirror and one without. While one schedules, the other
is stopped.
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

_FEWER_JOBS, _JOBS = 1000, 10_000
_ROUNDS, _PODS_A_ROUND = 2, 200  # a turn lasts about as long as from one list to the next
_REST_SECONDS = 180  # three passes of Slurm's scheduler, each of which counts as a change
_CHANGES = 8
_OBJECTS = "/apis/slurm-bridge.internal/v1/namespaces/default/slurmjobs"
_LINE = "{jobId} {jobName} {state} {reason}"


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
    await site.add_partition(name, 8, cpus=32)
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


async def _stop(bridge: _Bridge) -> None:
    """The mirror just after a list, since slurmrestd spins while a reply is left unread."""

    async def has_listed() -> bool:
        return (await metrics.requests(bridge.port)).job_lists > before

    if bridge.name == "mirror":
        before = (await metrics.requests(bridge.port)).job_lists
        await _until(has_listed, 0.3, 300)
    bridge.process.send_signal(signal.SIGSTOP)


async def _prepare(site: Site) -> tuple[_Bridge, _Bridge]:
    await site.configure_slurm("MaxJobCount=100000")
    crd, _ = yaml.safe_load_all((runtime.ROOT / "manifests/crds/slurmjobs.yaml").read_text())
    await site.kube("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    await site.add_partition("full", 2, cpus=32)
    plain = await _start(site, "plain", 8080)
    settings = {
        "mirror_namespace": "default",
        "mirror_max_jobs": str(2 * _JOBS),
        "mirror_ended_seconds": "30",
    }
    return plain, await _start(site, "mirror", 8081, mirror_jobs="true", **settings)


async def _until_it_agrees_with_squeue(site: Site) -> None:
    """Slurm gives a new job its reason only at its next pass, which is a change."""

    def queue() -> set[str]:
        return set(site.lab.slurm.run("squeue", "--noheader", "--format=%i %j %T %r").splitlines())

    async def agrees() -> bool:
        listed = await site.kube("GET", f"{_OBJECTS}?limit=1")
        jobs = await asyncio.to_thread(queue)
        if listed["metadata"].get("remainingItemCount", 0) + 1 != len(jobs):
            return False
        statuses = (each["status"] for each in (await site.kube("GET", _OBJECTS))["items"])
        shown = {_LINE.format_map({"reason": "None"} | each) for each in statuses}
        return shown == jobs and not any(each.endswith("PENDING None") for each in jobs)

    await _until(agrees, 10, 1800)


async def _fill(site: Site, mirror: _Bridge, ids: list[int], count: int) -> None:
    """Adds jobs up to `count`, and leaves the mirror running once it shows them."""

    def all_have_a_reason() -> bool:
        return "None" not in site.lab.slurm.run("squeue", "-h", "-tPD", "-o%r")

    if ids:
        await _stop(mirror)
    ids += await asyncio.gather(*(site.native(partition="full") for _ in range(count - len(ids))))
    await asyncio.to_thread(wait_for, "Slurm's reasons", all_have_a_reason, 300)
    mirror.process.send_signal(signal.SIGCONT)
    await _until_it_agrees_with_squeue(site)


async def _rest(site: Site, bridge: _Bridge) -> None:
    stats = site.process_stats(bridge.process)
    bridge.process.send_signal(signal.SIGCONT)
    await asyncio.sleep(10)  # in which it catches up
    before, cpu = await metrics.requests(bridge.port), stats.cpu_seconds
    await asyncio.sleep(_REST_SECONDS)
    bridge.cpu_seconds = stats.cpu_seconds - cpu
    after = await metrics.requests(bridge.port)
    bridge.reads, bridge.writes = after.slurm - before.slurm, after.writes - before.writes
    await _stop(bridge)


async def _take_turn(site: Site, bridge: _Bridge, turn: int) -> None:
    def pod(scheduler: str, name: str) -> Json:
        return single_pod(scheduler, f"{scheduler}-{turn}-{name}")

    bridge.process.send_signal(signal.SIGCONT)
    await asyncio.sleep(1)  # in which it catches up with the other's pods
    bridge.latencies += await one_by_one(site, bridge.name, _PODS_A_ROUND, pod)
    await site.finish(site.present & site.bound_at.keys())
    await site.kube("DELETE", "/api/v1/namespaces/default/pods")
    left = ("squeue", "--noheader", f"--partition={bridge.name}")
    await asyncio.to_thread(wait_for, "the releases", lambda: not site.lab.slurm.run(*left))
    await _stop(bridge)


def _slurmrestd(site: Site) -> metrics.ProcessStats:
    return metrics.ProcessStats(site.lab.sandbox.proc / str(site.lab.daemons["slurmrestd"].pid))


async def _time_to_show(site: Site, job: int, **status: str) -> float:
    async def is_shown() -> bool:
        try:
            shown = (await site.kube("GET", f"{_OBJECTS}/{job}"))["status"]
        except LabError:  # it is not there yet
            return False
        return bool(status.items() <= shown.items())

    began = time.monotonic()
    await _until(is_shown, 0.2, 300)
    return time.monotonic() - began


async def _changes(site: Site, ids: list[int], span: float) -> tuple[list[float], list[float]]:
    """The seconds until changes of state show, and edits. They come at random within `span`."""

    async def replace(job: int) -> list[float]:
        await asyncio.sleep(random.uniform(0, span))  # noqa: S311
        await site.slurm("DELETE", f"job/{job}")
        ended = await _time_to_show(site, job, state="CANCELLED")
        ids[ids.index(job)] = job = await site.native(partition="full")
        return [ended, await _time_to_show(site, job, state="PENDING")]

    async def rename(job: int) -> float:
        await asyncio.sleep(random.uniform(0, span))  # noqa: S311
        await site.slurm("POST", f"job/{job}", {"name": (name := f"one-of-{len(ids)}")})
        return await _time_to_show(site, job, jobName=name)

    chosen = random.sample(ids, 3 * _CHANGES)
    pairs, edits = await asyncio.gather(
        asyncio.gather(*map(replace, chosen[:_CHANGES])),
        asyncio.gather(*map(rename, chosen[_CHANGES:])),
    )
    return [each for pair in pairs for each in pair], edits


async def run(site: Site) -> Report:
    both = plain, mirror = await _prepare(site)
    await _fill(site, mirror, ids := list[int](), _FEWER_JOBS)
    _, edits_of_fewer = await _changes(site, ids, 30)
    await _fill(site, mirror, ids, _JOBS)
    delays, edits = await _changes(site, ids, 70)
    await _until_it_agrees_with_squeue(site)
    await asyncio.gather(*(_rest(site, bridge) for bridge in both))
    for turn in range(_ROUNDS):
        for bridge in (plain, mirror) if turn % 2 else (mirror, plain):
            await _take_turn(site, bridge, turn)
    ratio, rest = median(mirror.latencies) / median(plain.latencies), _REST_SECONDS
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
            ("An edit, until it shows", "", seconds(edits)),
            (f"The same, with {_FEWER_JOBS:,} jobs", "", seconds(edits_of_fewer)),
            ("slurmrestd's peak memory", "", f"{_slurmrestd(site).peak_mb:.0f} MB"),
        ],
        {
            "pod latency changes by under 10%": ratio < 1.1,
            "the mirror takes under 3% of a core at rest": (
                mirror.cpu_seconds - plain.cpu_seconds < 0.03 * rest
            ),
            "it writes nothing at rest": not mirror.writes,
            "a change of state shows within 10 s": max(delays) < 10,
            "an edit shows within 10 s": max(edits) < 10,
            f"an edit shows within 10 s, with {_FEWER_JOBS:,} jobs": max(edits_of_fewer) < 10,
        },
    )
