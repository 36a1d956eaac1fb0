"""A backlog of one-CPU pods, beside other schedulers' pods. How many jobs does each cost?"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from bench.pods import BRIDGE, single_pod
from bench.report import Report
from bench.site import Site, in_a_new_lab
from lab import busy

_PODS = 1000
_QUIET_SECONDS = 20  # several times as long as the bridge keeps a job that it cannot use
_TARGET = 1.1
_EVERY_NODE, _FOREIGN_EACH, _CPUS = 100, 10, 32


@dataclass(frozen=True)
class _Outcome:
    fit: int
    bound: int
    jobs: int  # not counting pending jobs
    for_other_pods: int
    settled: bool


async def _busy(site: Site, nodes: int) -> int:
    await site.make_busy(nodes)
    return busy.pod_capacity(nodes)


async def _every_node(site: Site) -> int:
    await site.make_busy(0)
    await site.add_nodes(_EVERY_NODE, _CPUS, memory_mib=64_000)
    nodes = dict.fromkeys((f"n{number}" for number in range(_EVERY_NODE)), 1)
    await asyncio.to_thread(busy.add_foreign_pods, site.lab, nodes, _FOREIGN_EACH)
    return _EVERY_NODE * (_CPUS - _FOREIGN_EACH)


_SITES: dict[str, Callable[[Site], Awaitable[int]]] = {
    "Busy, with room": partial(_busy, nodes=48),
    "Busy, and too small": partial(_busy, nodes=24),
    "Such pods on every node": _every_node,
}


async def _measure(site: Site, layout: str, fast_path: str) -> _Outcome:
    fit = min(_PODS, await _SITES[layout](site))
    await site.create_all(single_pod(BRIDGE, f"p{number}") for number in range(_PODS))
    async with site.scheduler(BRIDGE, clean_up=False, fast_path=fast_path):
        with contextlib.suppress(TimeoutError):
            await site.until(lambda: len(site.bound_at) >= fit and len(site.job_of) == _PODS, 300)
        earlier = site.jobs()
        await asyncio.sleep(_QUIET_SECONDS)
        jobs = site.jobs()
        others = sum(name.startswith("other-pods/") for name in jobs)
        made = len(jobs) - len(site.jobs("pending"))
        return _Outcome(fit, len(site.bound_at), made, others, len(jobs) == len(earlier))


def run() -> Report:
    columns = ("Pods that fit", "Bound", "Jobs", "Of those, for other pods", "Jobs a pod")
    report, outcomes = Report(("Site", "Path", *columns)), []
    for layout in _SITES:
        for path, fast_path in (("Fast", "true"), ("Submit only", "false")):
            each = in_a_new_lab(partial(_measure, layout=layout, fast_path=fast_path))
            counts = (each.fit, each.bound, each.jobs, each.for_other_pods)
            report.rows.append((layout, path, *counts, f"{each.jobs / max(each.bound, 1):.3f}"))
            outcomes.append(each)
    report.targets = {
        "all that fit are bound, and then no job is made": all(
            each.bound >= each.fit and each.settled for each in outcomes
        ),
        f"at most {_TARGET} jobs a pod": all(
            each.jobs <= _TARGET * each.bound for each in outcomes
        ),
    }
    return report
