"""What a process costs, and when Slurm started or cancelled each job."""

import os
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from lab.cluster import Lab

_STARTED = re.compile(r"\[(\S+)\] .*(?:Allocate|allocate_resources:?) JobId=(\d+)")
_CANCELLED = re.compile(r"\[(\S+)\] .*REQUEST_KILL_JOB JobId=(\d+)")


@dataclass(frozen=True)
class ProcessStats:
    proc: Path

    @property
    def cpu_seconds(self) -> float:
        fields = (self.proc / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _mb(self, field: str) -> float:
        return int((self.proc / "status").read_text().split(field)[1].split()[0]) * 1024 / 1e6

    @property
    def peak_mb(self) -> float:
        return self._mb("VmHWM:")

    @property
    def resident_mb(self) -> float:
        return self._mb("VmRSS:")


@dataclass(frozen=True)
class RequestCounts:
    """The bridge's counts, since it started."""

    slurm: float
    kubernetes: float
    writes: float  # to either side, but for the lease
    allocations: float  # immediate ones, granted or not
    misses: float
    cancels: float


async def requests(port: int = 8080) -> RequestCounts:
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as reply:
        families = text_string_to_metric_families(await reply.text())
    samples = [each for family in families for each in family.samples]

    def total(name: str, label: str = "", start: str = "") -> float:
        found = (each for each in samples if each.name == f"slurm_bridge_{name}_total")
        return sum(each.value for each in found if each.labels.get(label, "").startswith(start))

    slurm, kubernetes = total("slurm_requests"), total("kubernetes_requests")
    reads = total("slurm_requests", "call", "GET") + total("kubernetes_requests", "method", "GET")
    allocations = total("slurm_requests", "call", "POST job/allocate")
    misses, cancels = total("fast_path_misses"), total("slurm_requests", "call", "DELETE job")
    return RequestCounts(
        slurm, kubernetes, slurm + kubernetes - reads, allocations, misses, cancels
    )


def _logged(lab: Lab, pattern: re.Pattern[str]) -> list[tuple[int, float]]:
    """Jobs with Unix times, from slurmctld's log, which has milliseconds."""
    log = lab.daemons["slurmctld"].log.read_text(errors="replace")
    return [
        (int(job), datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp())
        for at, job in pattern.findall(log)
    ]


def job_starts(lab: Lab) -> dict[int, float]:
    """Monotonic times."""
    offset = time.time() - time.monotonic()
    return {job: at - offset for job, at in _logged(lab, _STARTED)}


def cancellations(lab: Lab) -> dict[int, list[float]]:
    """Unix times. A job can have several, since a slurmctld that crashes forgets the latest."""
    found = defaultdict(list)
    for job, at in _logged(lab, _CANCELLED):
        found[job].append(at)
    return found
