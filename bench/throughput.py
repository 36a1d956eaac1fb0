"""A backlog of pods, all there before the scheduler's process starts."""

import time
from dataclasses import dataclass
from statistics import median

from bench import metrics, slurm_baseline
from bench.pods import BRIDGE, DEFAULT, PodMaker, single_pod
from bench.report import Report
from bench.site import Site, in_a_new_lab

_RUNS = 3
_BACKLOG, _BUSY_NODES = 1000, 48
_UNTHROTTLED = {"kube_api_qps": "5000", "kube_api_burst": "5000"}
_VARIANTS = {
    "slurm-bridge": (BRIDGE, {}),
    "slurm-bridge, submit only": (BRIDGE, {"fast_path": "false"}),
    "kube-scheduler": (DEFAULT, {}),
    "kube-scheduler, unthrottled": (DEFAULT, _UNTHROTTLED),
}


@dataclass(frozen=True)
class Result:
    rate: float
    cpu_ms: float  # per pod
    peak_mb: float
    requests: str  # per pod


def run_backlog(
    variant: str, count: int, nodes: int, *, busy: bool = False, pod: PodMaker = single_pod
) -> Result:
    """Each run has a new lab, so that it sees no job records of an earlier run."""
    return in_a_new_lab(
        lambda site: _measure(site, variant, count, nodes, pod, busy=busy), "spec.nodeName!="
    )


async def _measure(
    site: Site, variant: str, count: int, nodes: int, pod: PodMaker, *, busy: bool
) -> Result:
    scheduler, settings = _VARIANTS[variant]
    if busy:
        await site.make_busy(nodes)
    else:
        await site.configure_slurm("MaxJobCount=100000")
        await site.add_nodes(nodes)
    await site.create_all(pod(scheduler, f"p{number}") for number in range(count))
    began = time.monotonic()
    async with site.scheduler(scheduler, clean_up=False, **settings) as process:
        await site.until(lambda: len(site.bound_at) == count, 1800)
        rate, requests = count / (max(site.bound_at.values()) - began), ""
        await site.until_idle(process)  # its events count too
        if scheduler == BRIDGE:
            counts = await metrics.requests()
            requests = f"{counts.slurm / count:.1f}, {counts.kubernetes / count:.1f}"
        return Result(rate, process.cpu_seconds * 1000 / count, process.peak_mb, requests)


def median_and_range(rates: list[float]) -> str:
    return f"{median(rates):.0f} ({min(rates):.0f} to {max(rates):.0f})"


def backlog() -> Report:
    runs: dict[str, list[Result]] = {variant: [] for variant in _VARIANTS}
    bare = []
    for _ in range(_RUNS):
        for variant, found in runs.items():
            found.append(run_backlog(variant, _BACKLOG, _BUSY_NODES, busy=True))
        bare.append(in_a_new_lab(lambda site: slurm_baseline.rate(site, _BACKLOG, _BUSY_NODES)))
    rates = {variant: [each.rate for each in found] for variant, found in runs.items()}
    base = median(rates["kube-scheduler"])
    queued = median(rates["slurm-bridge, submit only"])
    rows = [
        (
            variant,
            median_and_range(rates[variant]),
            f"{median(rates[variant]) / base:.2f}",
            f"{median(each.cpu_ms for each in found):.1f} ms",
            found[0].requests,
        )
        for variant, found in runs.items()
    ]
    return Report(
        ("Scheduler", "Pods a second", "Ratio", "CPU a pod", "Requests a pod: Slurm, Kubernetes"),
        [
            *rows,
            (
                "A bare loop of submits",
                median_and_range(bare),
                f"{median(bare) / base:.2f}",
                "",
                "",
            ),
        ],
        {
            "1.5 times kube-scheduler's rate": median(rates["slurm-bridge"]) >= 1.5 * base,
            "through the queue, within 20% of the bare loop": queued >= 0.8 * median(bare),
        },
        bars=(
            "A backlog, pods a second",
            {variant: median(each) for variant, each in rates.items()},
        ),
    )


def scale() -> Report:
    small = run_backlog("slurm-bridge", 1000, 100)
    large = run_backlog("slurm-bridge", 10_000, 1000)
    theirs = run_backlog("kube-scheduler, unthrottled", 10_000, 1000)
    lines = (
        ("slurm-bridge", "1,000 on 100", small),
        ("slurm-bridge", "10,000 on 1,000", large),
        ("kube-scheduler, unthrottled", "10,000 on 1,000", theirs),
    )
    return Report(
        ("Scheduler", "Pods on nodes", "Pods a second", "CPU a pod", "Peak memory"),
        [(a, b, f"{c.rate:.0f}", f"{c.cpu_ms:.1f} ms", f"{c.peak_mb:.0f} MB") for a, b, c in lines],
        {
            "CPU a pod is within 1.5 times": large.cpu_ms <= 1.5 * small.cpu_ms,
            "memory is under 300 MB": large.peak_mb < 300,
        },
        bars=("Memory at 10,000 pods, MB", {a: c.peak_mb for a, _, c in lines[1:]}),
    )
