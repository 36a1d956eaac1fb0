"""The bridge on a real Flux broker: one pod's latency, a backlog, and the traffic at rest."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from bench import flux_baseline, flux_scheduler, metrics, runtime
from bench.latency import one_by_one
from bench.pods import BRIDGE, DEFAULT, single_pod
from bench.report import Report, milliseconds
from bench.site import OPTIONS, TITLES, Site, in_a_new_lab
from lab.flux import MISSING, Flux, Node, is_installed

_NODES = [Node(f"n{number}", cores=100) for number in range(10)]
_ROUNDS, _PODS_A_ROUND = 3, 20
_BACKLOG = 1000
_RUNNING, _WAITING, _REST_SECONDS = 100, 20, 60


@contextlib.contextmanager
def _instance() -> Iterator[Flux]:
    flux = Flux(_NODES, config={"ingest": {"batch-count": 1}} if OPTIONS.tuned else None)
    try:
        flux.start()
        yield flux
    finally:
        flux.remove()


def _settings(flux: Flux) -> dict[str, str]:
    return {"slurm_rest_api": "", "flux_uri": flux.uri, "partition": "default"}


def _add_nodes(site: Site) -> None:
    size = {"cpu": str(_NODES[0].cores), "memory": "64000Mi", "pods": "110"}
    site.lab.kubernetes.add_nodes([node.name for node in _NODES], size)


async def _bare_latencies(flux: Flux, site: Site) -> list[float]:
    kubernetes = site.lab.kubernetes
    process = await asyncio.create_subprocess_exec(
        runtime.python(), "-m", flux_scheduler.__name__,
        flux.socket, kubernetes.url.removeprefix("https://"), kubernetes.certificate,
        cwd=runtime.ROOT, env=site.lab.environment(),
    )  # fmt: skip
    try:
        return await one_by_one(site, flux_scheduler.NAME, _PODS_A_ROUND)
    finally:
        process.kill()
        await process.wait()
        await site.clear()


async def _latency(flux: Flux, site: Site) -> Report:
    _add_nodes(site)
    samples: dict[str, list[float]] = {BRIDGE: [], DEFAULT: []}
    bare: list[float] = []
    for _ in range(_ROUNDS):
        async with site.scheduler(DEFAULT):
            samples[DEFAULT] += await one_by_one(site, DEFAULT, _PODS_A_ROUND)
        async with site.scheduler(BRIDGE, clean_up=True, **_settings(flux)):
            samples[BRIDGE] += await one_by_one(site, BRIDGE, _PODS_A_ROUND)
        bare += await _bare_latencies(flux, site)
    base = median(samples[DEFAULT])
    alone = await asyncio.to_thread(flux_baseline.allocation_times, flux.socket, _PODS_A_ROUND)
    rows = {TITLES[k]: v for k, v in samples.items()}
    rows |= {"A bare loop: watch, submit, bind": bare, "Flux alone, submit to allocation": alone}
    return Report(
        ("Scheduler", "Created to bound", "Ratio"),
        [(k, milliseconds(v), f"{median(v) / base:.1f}") for k, v in rows.items()],
        {"at most 5 times kube-scheduler's median": median(samples[BRIDGE]) <= 5 * base},
    )


def idle() -> Report:
    with _instance() as flux:
        return in_a_new_lab(partial(_latency, flux))


async def _rate(scheduler: str, settings: dict[str, str], site: Site) -> float:
    """Pods a second, from the start of the scheduler's process."""
    _add_nodes(site)
    await site.create_all(single_pod(scheduler, f"p{number}") for number in range(_BACKLOG))
    began = time.monotonic()
    async with site.scheduler(scheduler, clean_up=False, **settings):
        await site.until(lambda: len(site.bound_at) == _BACKLOG, 600)
        return _BACKLOG / (max(site.bound_at.values()) - began)


def backlog() -> Report:
    theirs = in_a_new_lab(partial(_rate, DEFAULT, {}), "spec.nodeName!=")
    with _instance() as flux:
        ours = in_a_new_lab(partial(_rate, BRIDGE, _settings(flux)), "spec.nodeName!=")
    with _instance() as flux:
        bare = flux_baseline.rate(flux.socket, _BACKLOG)
    rates = {TITLES[BRIDGE]: ours, TITLES[DEFAULT]: theirs, "A bare loop of Flux's calls": bare}
    target = "kube-scheduler's rate, or within 20% of the bare loop"
    return Report(
        ("Scheduler", "Pods a second", "Ratio"),
        [(title, f"{rate:.0f}", f"{rate / theirs:.2f}") for title, rate in rates.items()],
        {target: ours >= min(theirs, 0.8 * bare)},
    )


async def _at_rest(flux: Flux, site: Site) -> Report:
    _add_nodes(site)
    async with site.scheduler(BRIDGE, clean_up=False, **_settings(flux)) as process:
        await site.create_all(single_pod(BRIDGE, f"p{n}") for n in range(_RUNNING))
        await site.create_all(single_pod(BRIDGE, f"w{n}", priority="0") for n in range(_WAITING))
        await site.until(
            lambda: (len(site.bound_at), len(site.job_of)) == (_RUNNING, _RUNNING + _WAITING)
        )
        await site.until_idle(process)
        before, cpu_seconds = await metrics.requests(), process.cpu_seconds
        await asyncio.sleep(_REST_SECONDS)
        share = (process.cpu_seconds - cpu_seconds) / _REST_SECONDS
        calls = (await metrics.requests()).slurm - before.slurm
    return Report(
        ("Jobs: running, waiting", f"Calls to Flux in {_REST_SECONDS} s", "The bridge's CPU"),
        [(f"{_RUNNING}, {_WAITING}", f"{calls:.0f}", f"{share:.2%} of a core")],
        {"no call to Flux at rest": calls == 0},
    )


def at_rest() -> Report:
    with _instance() as flux:
        return in_a_new_lab(partial(_at_rest, flux))


def _if_installed(case: Callable[[], Report]) -> Report:
    return case() if is_installed() else Report(("Skipped",), [(f"NOT RUN, since {MISSING}",)])


CASES: dict[str, Callable[[], Report]] = {
    "flux-idle": partial(_if_installed, idle),
    "flux-backlog": partial(_if_installed, backlog),
    "flux-rest": partial(_if_installed, at_rest),
}
