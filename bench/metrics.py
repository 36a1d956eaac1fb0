"""Measurements: a process's CPU and memory, the bridge's requests, and slurmctld's log."""

import operator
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
    """The bridge's request counters, since it started."""

    slurm: float
    kubernetes: float
    writes: float  # to Slurm or Kubernetes, not counting the Lease
    allocations: float  # calls of job/allocate, successful or not
    misses: float
    cancels: float
    slurm_writes: float
    job_lists: float  # calls of jobs/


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
    slurm_writes = slurm - total("slurm_requests", "call", "GET")
    lists = (total("slurm_requests", "call", each) for each in ("GET jobs", "GET jobs/state"))
    writes, job_lists = slurm + kubernetes - reads, operator.sub(*lists)
    return RequestCounts(
        slurm, kubernetes, writes, allocations, misses, cancels, slurm_writes, job_lists
    )


def _logged(lab: Lab, pattern: re.Pattern[str]) -> list[tuple[int, float]]:
    """Job ids with Unix times, from slurmctld's log, which has millisecond precision."""
    log = lab.daemons["slurmctld"].log.read_text(errors="replace")
    return [
        (int(job), datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp())
        for at, job in pattern.findall(log)
    ]


def job_starts(lab: Lab) -> dict[int, float]:
    """When each job started, on the monotonic clock."""
    offset = time.time() - time.monotonic()
    return {job: at - offset for job, at in _logged(lab, _STARTED)}


def cancellations(lab: Lab) -> dict[int, list[float]]:
    """The Unix times at which each job was cancelled.

    A job can have several, because a slurmctld that crashes forgets the latest cancellation.
    """
    found = defaultdict(list)
    for job, at in _logged(lab, _CANCELLED):
        found[job].append(at)
    return found
