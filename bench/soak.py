"""Ten minutes of pods, gangs and native jobs, while each daemon is killed and paused in turn.

The guarantees are checked against Slurm and the API server, and never against the bridge.
"""

import asyncio
import contextlib
import itertools
import json
import random
import shutil
import signal
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass

import aiohttp
import click

from bench import metrics
from bench.pods import BRIDGE, Json, gang_member
from bench.report import Report
from bench.site import PARTITION, Site
from lab.shell import LabError

_SECONDS = 600
_NODES, _CPUS = 6, 8
_BACKLOG = 40
_DUPLICATE_SECONDS = 60  # a duplicate job that lives longer than this is a violation
_UNSAVED_SECONDS = 10  # a killed slurmctld can lose the jobs of this many seconds
_UNRECORDED = "Pods whose job a crash lost from accounting"  # these cannot be checked
_PODS = "/api/v1/namespaces/default/pods"
_OUTAGE = (aiohttp.ClientError, LabError, TimeoutError)


@dataclass
class _Run:
    job: int
    node: str
    cpus: int
    since: float  # Unix time
    until: float = float("inf")


class _Soak:
    def __init__(self, site: Site) -> None:
        self.site, self.rng = site, random.Random(0)  # noqa: S311
        self.created: set[str] = set()
        self.runs: dict[str, _Run] = {}
        self.deleted: set[str] = set()  # by someone other than this script
        self.memory: list[float] = []  # of the replica that is never killed, in MB
        self.crashes: list[float] = []  # when slurmctld was killed
        self.faults = self.natives = 0
        self.busy = True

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

    async def users(self) -> None:
        for number in itertools.takewhile(lambda _: self.busy, itertools.count()):
            size, limits = self.rng.choice((1, 1, 1, 2, 4)), {"cpu": self.rng.randint(1, 4)}
            if len(self.created) - len(self.runs) < _BACKLOG:
                for rank in range(size):
                    self.created.add(f"w{number}-{rank}")
                    await self._call_with_retries(
                        "POST", _PODS, gang_member(BRIDGE, f"w{number}", size, rank, limits)
                    )
            await asyncio.sleep(0.4)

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
        name, now = pod["metadata"]["name"], time.time()
        if "deletionTimestamp" in pod["metadata"]:
            self.deleted.add(name)
        if node := pod["spec"].get("nodeName"):
            job = int(pod["metadata"]["labels"]["scheduler.slinky.slurm.net/slurm-jobid"])
            cpus = int(pod["spec"]["containers"][0]["resources"]["limits"]["cpu"])
            run = self.runs.setdefault(name, _Run(job, node, cpus, now))
            if now > run.since + 2 + job % 5:
                run.until = min(run.until, now)
                await self._call_with_retries(
                    "PATCH", f"{_PODS}/{name}/status", {"status": {"phase": "Succeeded"}}
                )
                await self._call_with_retries("DELETE", f"{_PODS}/{name}")

    async def kubelets(self) -> None:
        """Each pod runs for a few seconds from when it is seen bound."""
        async with asyncio.timeout(_SECONDS + 600):
            while True:
                with contextlib.suppress(*_OUTAGE):
                    busy, pods = self.busy, (await self.site.kube("GET", _PODS))["items"]
                    if not pods and not busy:
                        return
                    await asyncio.gather(*map(self._sync_pod, pods))
                await asyncio.sleep(0.5)

    async def inject_faults(self) -> None:
        site, deadline = self.site, time.monotonic() + _SECONDS
        killed_replica = await site.start_bridge(8080)
        paused_replica = await site.start_bridge(8081)
        faults = itertools.product(
            ("kill", "pause"), ("bridge", "slurmctld", "slurmrestd", "kube-apiserver")
        )
        for how, name in itertools.takewhile(
            lambda _: time.monotonic() < deadline, itertools.cycle(faults)
        ):
            await asyncio.sleep(15)
            self.memory.append(site.process_stats(paused_replica).resident_mb)
            self.faults += 1
            if (how, name) == ("kill", "bridge"):
                killed_replica.kill()
                await killed_replica.wait()
                killed_replica = await site.start_bridge(8080)
            elif name == "bridge":  # so the two take turns to lead
                paused_replica.send_signal(signal.SIGSTOP)
                await asyncio.sleep(20)
                paused_replica.send_signal(signal.SIGCONT)
            elif how == "kill":
                self.crashes += [time.time()] if name == "slurmctld" else []
                await asyncio.to_thread(site.lab.daemons[name].restart, kill=True)
            else:
                site.lab.daemons[name].pause()
                await asyncio.sleep(12)
                site.lab.daemons[name].resume()
        self.busy = False

    def _ended_jobs(self) -> list[list[str]]:
        """Each job that has ended on the pods' nodes, or in their queue."""
        fields = "-oJobID,Submit,Start,End,NodeList,NCPUS,AdminComment"
        args = ("sacct", "-nPX", "-Snow-1hour", f"-r{PARTITION}", fields)
        rows = self.site.lab.slurm.run("env", "SLURM_TIME_FORMAT=%s", *args).splitlines()
        return [row for row in (each.split("|", 6) for each in rows) if row[3].isdigit()]

    def violations(self) -> dict[str, list[str]]:
        """The pods and jobs that violate each guarantee."""
        spans, ends, natives = defaultdict(list), dict[str, float](), []
        cancelled = metrics.cancellations(self.site.lab)
        for job, submitted, started, ended, node, cpus, comment in self._ended_jobs():
            if "slurmBridge" in comment:
                meta = json.loads(comment)
                spans[meta["group"]].append((float(submitted), float(ended), job))
                for name in (each["name"] for each in meta["members"]):  # a pod can have two jobs
                    ends[name] = max(ends.get(name, 0), float(ended))
            elif started.isdigit():  # accounting rounds down to the second
                # A native job's work ends at its first scancel, even if Slurm forgets that one.
                stops = (at for at in cancelled.get(int(job), ()) if at >= float(started))
                until = min((float(ended), *stops))
                natives.append(_Run(int(job), node, int(cpus), float(started) + 1, until))
        pairs = (pair for each in spans.values() for pair in itertools.combinations(each, 2))
        # A pod with no grace period is deleted before it is ever seen terminating.
        finished = {name: run for name, run in self.runs.items() if run.until < float("inf")}
        runs = [*finished.values(), *natives]
        unrecorded = [
            name
            for name, run in finished.items()
            if name not in ends
            and any(abs(at - run.since) < _UNSAVED_SECONDS for at in self.crashes)
        ]
        squeue = self.site.lab.slurm.run("squeue", "-ho%i", f"-p{PARTITION}")
        return {
            "Healthy pods lost": sorted(self.deleted | (self.created - finished.keys())),
            "Jobs leaked": squeue.split(),
            "Lasting duplicates": [
                f"{a[2]} and {b[2]}"
                for a, b in pairs
                if min(a[1], b[1]) - max(a[0], b[0]) > _DUPLICATE_SECONDS
            ],
            "Pods that outlived their job": [
                f"{name}: {run}; its last job ended at {ends.get(name)}"
                for name, run in finished.items()
                if ends.get(name, 0) + 1 < run.until and name not in unrecorded
            ],
            "Overlaps past a node's CPUs": [
                str(r)
                for r in runs
                if sum(o.cpus for o in runs if o.node == r.node and o.since <= r.since < o.until)
                > _CPUS
            ],
            _UNRECORDED: unrecorded,
        }


async def run(site: Site) -> Report:
    site.stop_watching()
    site.lab.add_nodes([f"n{number}" for number in range(_NODES)], cpus=_CPUS)
    soak = _Soak(site)
    await asyncio.gather(soak.users(), soak.batch_users(), soak.kubelets(), soak.inject_faults())
    await soak.scancel()
    await asyncio.sleep(30)  # for the last releases to reach accounting
    found, third = soak.violations(), len(soak.memory) // 3
    middle, last = max(soak.memory[third : 2 * third]), max(soak.memory[2 * third :])
    done = f"{len(soak.created)} pods, {soak.natives} native jobs, {soak.faults} faults"
    memory = ("Peak memory in the second and last third", f"{middle:.0f} MB, {last:.0f} MB")
    failures = [
        f"{key}: {each}" for key, some in found.items() for each in some if key != _UNRECORDED
    ]
    if failures:
        kept = tempfile.mkdtemp(prefix="soak-")
        shutil.copytree(site.lab.directory / "log", kept, dirs_exist_ok=True)
        click.echo("\n".join([*failures, f"The logs are kept in {kept}", ""]))
    return Report(
        ("Measure", "Value"),
        [("Load", done), *((measure, len(some)) for measure, some in found.items()), memory],
        {"no guarantee is violated": not failures, "memory is flat": last <= 1.05 * middle},
    )
