"""The soak's users and kubelets: they create pods and native jobs, and note when each pod ran."""

import asyncio
import contextlib
import itertools
import json
import random
import time
from collections.abc import Iterator

import aiohttp

from bench.pods import BRIDGE, GANG_LABEL, Json, gang_member, pooled_pod
from bench.site import Site
from bench.soak_guarantees import History, Run
from lab.shell import LabError

NODES, CPUS = 9, 8

_BACKLOG = 40
_POOLS, _MILLICORES = ("web", "tasks"), (100, 250, 700, 1500)
# Far more than gangHoldSeconds apart, since a fault delays a release and a new leader waits afresh.
_STAGGERED_SECONDS = (3, 15, 60)
_PODS = "/api/v1/namespaces/default/pods"
_JOB_LABEL = "scheduler.slinky.slurm.net/slurm-jobid"
_OUTAGE = (aiohttp.ClientError, LabError, TimeoutError)


def _run_of(pod: Json, since: float) -> Run:
    job = int(pod["metadata"]["labels"][_JOB_LABEL])
    cpu = pod["spec"]["containers"][0]["resources"]["limits"]["cpu"]
    millicores = int(cpu[:-1]) if cpu.endswith("m") else int(cpu) * 1000
    run = Run(job, pod["spec"]["nodeName"], millicores, since)
    if "slurm-bridge/pool" in pod["metadata"].get("annotations", {}):
        (record,) = (
            each for each in pod["status"]["conditions"] if each["type"] == "slurm-bridge/Job"
        )
        run.pool_group = json.loads(record["message"]).get("gang", "")
    return run


class Load:
    def __init__(self, site: Site, history: History) -> None:
        self.site, self.history = site, history
        self.rng = random.Random(0)  # noqa: S311
        self.natives = 0
        self.busy = True
        self._staggered: dict[str, dict[str, int]] = {}  # each member's seconds, by gang

    async def _call_with_retries(self, method: str, path: str, body: object = None) -> None:
        async with asyncio.timeout(180):
            while True:
                try:
                    await self.site.kube(method, path, body)
                except _OUTAGE as error:
                    if " 409:" not in str(error) and " 404:" not in str(error):
                        await asyncio.sleep(0.5)
                        continue
                return

    def _while_busy(self) -> Iterator[int]:
        return itertools.takewhile(lambda _: self.busy, itertools.count())

    def _has_room(self, prefix: str) -> bool:
        """Each kind of pod has its own backlog, so that none crowds out another."""
        waiting = self.history.created - self.history.runs.keys()
        return sum(name.startswith(prefix) for name in waiting) < _BACKLOG

    def _is_over(self, gang: str) -> bool:
        return all(map(self.history.has_finished, self._staggered.get(gang, ())))

    async def _create(self, pod: Json) -> None:
        self.history.created.add(pod["metadata"]["name"])
        await self._call_with_retries("POST", _PODS, pod)

    async def users(self) -> None:
        for number in self._while_busy():
            size, limits = self.rng.choice((1, 1, 1, 2, 4)), {"cpu": self.rng.randint(1, 4)}
            if self._has_room("w"):
                for rank in range(size):
                    await self._create(gang_member(BRIDGE, f"w{number}", size, rank, limits))
            await asyncio.sleep(0.4)

    async def pool_users(self) -> None:
        for number in self._while_busy():
            millicores, pool = self.rng.choice(_MILLICORES), self.rng.choice(_POOLS)
            if self._has_room("p"):
                await self._create(pooled_pod(BRIDGE, f"p{number}", millicores, pool))
            await asyncio.sleep(0.4)

    async def staggered_gangs(self) -> None:
        """One at a time. Each member fills a node, since a shared external node is not released."""
        size, gang = len(_STAGGERED_SECONDS), ""
        for number in self._while_busy():
            if self._is_over(gang):
                gang = f"s{number}"
                pods = [
                    gang_member(BRIDGE, gang, size, rank, {"cpu": CPUS}) for rank in range(size)
                ]
                names = (pod["metadata"]["name"] for pod in pods)
                self._staggered[gang] = dict(
                    zip(names, self.rng.sample(_STAGGERED_SECONDS, size), strict=True)
                )
                for pod in pods:
                    await self._create(pod)
            await asyncio.sleep(1)

    async def batch_users(self) -> None:
        """Batch jobs on the hybrid node, and allocations that compete for the pods' nodes."""
        while self.busy:
            with contextlib.suppress(*_OUTAGE):
                await self.scancel("--state=running")
                await self.site.native(cpus_per_task=3)
                args = ("sbatch", "-o/dev/null", "--mem=9", "--wrap=sleep 2")
                await asyncio.to_thread(self.site.lab.slurm.run, *args)
                self.natives += 2
            await asyncio.sleep(4)

    async def scancel(self, *options: str) -> None:
        await asyncio.to_thread(self.site.lab.slurm.run, "scancel", "--name=native", *options)

    async def _sync_pod(self, pod: Json) -> None:
        name, now, runs = pod["metadata"]["name"], time.time(), self.history.runs
        if "deletionTimestamp" in pod["metadata"]:
            self.history.deleted.add(name)
        # A pooled pod gets its label just after its bind.
        if not pod["spec"].get("nodeName") or _JOB_LABEL not in pod["metadata"].get("labels", {}):
            return
        seen, gang = _run_of(pod, now), pod["metadata"]["labels"].get(GANG_LABEL, "")
        run = runs.setdefault(name, seen)
        run.job = seen.job  # it changes if a lost job is replaced
        if now <= run.since + self._staggered.get(gang, {}).get(name, 2 + run.job % 5):
            return
        run.until = min(run.until, now)
        if pod["status"]["phase"] != "Succeeded":
            done = {"status": {"phase": "Succeeded"}}
            await self._call_with_retries("PATCH", f"{_PODS}/{name}/status", done)
        if self._is_over(gang):  # until then, a deleted member's node would be owed a replacement
            await self._call_with_retries("DELETE", f"{_PODS}/{name}")

    async def kubelets(self, limit: float) -> None:
        """Each pod runs for its time from when it is seen bound."""
        async with asyncio.timeout(limit):
            while True:
                with contextlib.suppress(*_OUTAGE):
                    busy, pods = self.busy, (await self.site.kube("GET", _PODS))["items"]
                    if not pods and not busy:
                        return
                    await asyncio.gather(*map(self._sync_pod, pods))
                await asyncio.sleep(0.5)
