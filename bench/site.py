"""A benchmark's client for a lab: it runs either scheduler, creates pods and watches them."""

import asyncio
import contextlib
import json
import secrets
import ssl
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import urlencode

import aiohttp
from pydantic_core import from_json

from bench import runtime
from bench.metrics import ProcessStats
from bench.pods import BRIDGE, DEFAULT, GANG_LABEL, Json
from lab import busy, probes
from lab.cluster import Lab
from lab.shell import LabError, wait_for

TITLES = {BRIDGE: "slurm-bridge", DEFAULT: "kube-scheduler"}
PARTITION = busy.PARTITION

T = TypeVar("T")

_NATIVE_SECONDS = 2
_JOB_ID = "scheduler.slinky.slurm.net/slurm-jobid"


@dataclass
class Options:
    tuned: bool = False  # whether each lab has shorter scheduling delays than Slurm's or Flux's own


OPTIONS = Options()


def _pods(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods"


def is_leader(lab: Lab, port: int) -> bool:
    """Only the leader answers the Prolog's route."""
    return probes.serves(lab.sandbox, port, "/nodes/none/clear")


def in_a_new_lab(measure: Callable[["Site"], Awaitable[T]], watched: str = "") -> T:
    """`watched` is a field selector, for a case that has too little CPU to watch every pod."""

    async def run() -> T:
        async with Site.of(lab, watched) as site:
            return await measure(site)

    runtime.python()  # install now: the lab's network cannot reach the package index
    lab = Lab(f"bench-{secrets.token_hex(3)}")
    lab.up(tuned=OPTIONS.tuned)
    try:
        with lab.sandbox.network():
            return asyncio.run(run())
    finally:
        lab.down()


class Site:
    def __init__(self, lab: Lab, session: aiohttp.ClientSession) -> None:
        self.lab = lab
        self._session = session
        self._changed = asyncio.Event()
        self._watching: asyncio.Task[None]
        self._processes: list[asyncio.subprocess.Process] = []
        self._kube_token = json.loads(lab.kubernetes.kubeconfig.read_text())["users"][0]["user"]
        self.bound_at: dict[str, float] = {}  # monotonic time, by the pod's name
        self.on_bound: Callable[[str], None] = lambda _: None
        self.job_of: dict[str, int] = {}
        self.present: set[str] = set()
        self._namespaces: dict[str, str] = {}  # by the pod's name
        self._tenants: list[str] = []
        self._nodes = 0
        self._tasks: asyncio.TaskGroup
        self._background: list[asyncio.Task[None]] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def of(cls, lab: Lab, watched: str) -> AsyncIterator[Self]:
        tls = ssl.create_default_context(cafile=lab.kubernetes.certificate)
        connector = aiohttp.TCPConnector(ssl=tls, limit=16)
        async with (
            aiohttp.ClientSession(connector=connector, read_bufsize=2**20) as session,
            asyncio.TaskGroup() as tasks,
        ):
            site = cls(lab, session)
            site._tasks = tasks
            site._watching = tasks.create_task(site._watch(watched))
            try:
                yield site
            finally:
                site.stop_watching()
                for task in site._background:
                    task.cancel()
                for process in (each for each in site._processes if each.returncode is None):
                    process.kill()
                    await process.wait()

    @property
    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._kube_token['token']}"}

    async def _call(self, method: str, url: str, headers: dict[str, str], body: object) -> Json:
        limit = aiohttp.ClientTimeout(600)
        async with self._session.request(
            method, url, json=body, headers=headers, timeout=limit
        ) as reply:
            if not reply.ok:
                raise LabError(f"{method} {url} answers {reply.status}: {await reply.text()}")
            answer: Json = await reply.json()
            return answer

    async def kube(self, method: str, path: str, body: object = None) -> Json:
        kind = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        return await self._call(
            method, self.lab.kubernetes.url + path, self._authorization | kind, body
        )

    async def slurm(self, method: str, route: str, body: object = None) -> Json:
        headers = {"X-SLURM-USER-TOKEN": self.lab.slurm.token_file.read_text()}
        return await self._call(
            method, f"{self.lab.slurm.url}/slurm/v0.0.44/{route}", headers, body
        )

    async def _watch(self, selector: str) -> None:
        version, limit = "", aiohttp.ClientTimeout(3600)
        selector = ",".join(
            filter(None, (selector, f"metadata.namespace!={busy.FOREIGN_NAMESPACE}"))
        )
        while True:  # the API server drops a watcher that falls behind
            query = {"watch": "true", "resourceVersion": version, "fieldSelector": selector}
            url = f"{self.lab.kubernetes.url}/api/v1/pods?{urlencode(query)}"
            async with self._session.get(url, headers=self._authorization, timeout=limit) as reply:
                async for line in reply.content:
                    event = from_json(line)
                    if event["type"] == "ERROR":
                        raise LabError(f"the watch on pods failed: {event['object']}")
                    version = event["object"]["metadata"]["resourceVersion"]
                    self._record_pod(event["object"], deleted=event["type"] == "DELETED")

    def _record_pod(self, pod: Json, *, deleted: bool) -> None:
        name = pod["metadata"]["name"]
        if pod["spec"].get("nodeName") and name not in self.bound_at:
            self.bound_at[name] = time.monotonic()
            self.on_bound(name)
        if job_id := pod["metadata"].get("labels", {}).get(_JOB_ID):
            self.job_of[name] = int(job_id)
        (self.present.discard if deleted else self.present.add)(name)
        self._changed.set()

    async def until(
        self,
        predicate: Callable[[], object],
        limit: float = 120,
        after: Awaitable[object] | None = None,
    ) -> None:
        """Wait until `predicate` is true, checking at each pod event. Raises TimeoutError."""
        async with asyncio.timeout(limit):
            if after:
                await after
            while not predicate():
                self._changed.clear()
                await self._changed.wait()

    async def create(self, pod: Json) -> str:
        """On a busy site, each pod or gang goes to one of the tenants."""
        name: str = pod["metadata"]["name"]
        gang = pod["metadata"]["labels"].get(GANG_LABEL, name)
        tenants = self._tenants or ["default"]
        namespace = self._namespaces[name] = tenants[zlib.crc32(gang.encode()) % len(tenants)]
        await self.kube("POST", _pods(namespace), pod)
        return name

    def path_of(self, name: str) -> str:
        return f"{_pods(self._namespaces[name])}/{name}"

    async def create_all(self, pods: Iterable[Json]) -> None:
        await asyncio.gather(*map(self.create, pods))

    async def native(self, **fields: object) -> int:
        """Submit a native job that competes for the pods' nodes."""
        job = {
            "name": "native", "flags": ["EXTERNAL_JOB"], "partition": PARTITION,
            "current_working_directory": "/", "memory_per_node": {"set": True, "number": 9},
        }  # fmt: skip
        return int((await self.slurm("POST", "job/submit", {"job": job | fields}))["job_id"])

    async def configure_slurm(self, lines: str) -> None:
        self.lab.slurm.configure(lines, tuned=OPTIONS.tuned)
        await asyncio.to_thread(self.lab.daemons["slurmctld"].restart)

    async def make_busy(self, nodes: int, *, arrivals: bool = True) -> None:
        """Set up the busy site and its tenants. With `arrivals`, native jobs come and go."""
        await asyncio.to_thread(busy.make_busy, self.lab, nodes)
        self._tenants, self._nodes = [*busy.TENANTS], nodes
        if arrivals:
            self._background.append(self._tasks.create_task(self._submit_natives()))

    async def _submit_natives(self) -> None:
        """Keep submitting and cancelling native jobs in the batch partition, which is full."""
        for _ in range(3600 // _NATIVE_SECONDS):
            job = await self.native(partition=busy.BATCH)
            await asyncio.sleep(_NATIVE_SECONDS)
            await self.slurm("DELETE", f"job/{job}")

    def jobs(self, states: str = "all") -> list[str]:
        """The names of the bridge's jobs that slurmctld has, FAILED ones included."""
        found = self.lab.slurm.run("squeue", "--noheader", f"--states={states}", "--format=%j")
        return [name for name in found.split() if name != "native"]

    async def add_nodes(self, count: int, cpus: int = 32, memory_mib: int = 16000) -> None:
        names = [f"n{number}" for number in range(self._nodes, self._nodes + count)]
        self._nodes += count
        await asyncio.to_thread(self.lab.add_nodes, names, cpus=cpus, memory_mib=memory_mib)

    async def add_partition(self, name: str, count: int, cpus: int) -> list[str]:
        """Create a partition with new nodes, and return their names."""
        nodes = [f"{name}{number}" for number in range(count)]
        await asyncio.to_thread(self.lab.add_nodes, nodes, cpus=cpus, feature=name)
        self.lab.slurm.run(
            "scontrol", "create", f"PartitionName={name}", f"Nodes={','.join(nodes)}"
        )
        return nodes

    async def finish(self, names: Collection[str]) -> None:
        """Mark the pods as Succeeded, as a kubelet would."""
        done = {"status": {"phase": "Succeeded"}}
        await asyncio.gather(
            *(self.kube("PATCH", f"{self.path_of(n)}/status", done) for n in names)
        )

    async def clear(self) -> None:
        """Remove every pod, and wait until the bridge has no job left."""
        await self.finish(self.present & self.bound_at.keys())
        for namespace in self._tenants or ["default"]:
            await self.kube("DELETE", _pods(namespace))
        await self.until(lambda: not self.present, 600)
        await asyncio.to_thread(wait_for, "an empty queue", lambda: not self.jobs("PD,R,CG"), 600)
        self.bound_at.clear()
        self.job_of.clear()

    @contextlib.asynccontextmanager
    async def scheduler(
        self, name: str, *, clean_up: bool = True, **settings: str
    ) -> AsyncIterator[ProcessStats]:
        """Run a scheduler. `settings` become kube-scheduler's flags, or the bridge's variables."""
        if name == DEFAULT:
            daemon = self.lab.kubernetes.scheduler
            flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
            await asyncio.to_thread(replace(daemon, command=[*daemon.command, *flags]).start)
            yield ProcessStats(self.lab.sandbox.proc / str(daemon.pid))
            await asyncio.to_thread(daemon.stop)
            if clean_up:
                await self.clear()
            return
        process = await self.start_bridge(8080, **settings)
        await self.until_leading()
        yield self.process_stats(process)
        if clean_up:
            await self.clear()
        process.terminate()
        await process.wait()

    def process_stats(self, process: asyncio.subprocess.Process) -> ProcessStats:
        return ProcessStats(Path(f"/proc/{process.pid}"))

    async def until_leading(self) -> None:
        await asyncio.to_thread(wait_for, "the bridge", lambda: is_leader(self.lab, 8080), 600)

    async def until_idle(self, process: ProcessStats) -> None:
        async with asyncio.timeout(600):
            earlier = -1.0
            while process.cpu_seconds - earlier > 0.08:
                earlier = process.cpu_seconds
                await asyncio.sleep(1)

    async def start_bridge(self, port: int, **settings: str) -> asyncio.subprocess.Process:
        """Start a bridge process. It is killed when the benchmark ends, if it still runs."""
        settings = {"partition": PARTITION, "listen_address": f"127.0.0.1:{port}", **settings}
        settings |= {"tenants": json.dumps(busy.TENANTS)} if self._tenants else {}
        env = self.lab.environment() | {f"SLURM_BRIDGE_{k.upper()}": v for k, v in settings.items()}
        with (self.lab.directory / f"log/slurm-bridge-{port}.log").open("a") as log:
            process = await asyncio.create_subprocess_exec(
                runtime.python(), "-m", "bridge", "run", cwd=runtime.ROOT, env=env, stderr=log
            )
        self._processes.append(process)
        await asyncio.to_thread(
            wait_for, "the bridge", lambda: probes.listens(self.lab.sandbox, port)
        )
        return process

    async def follow_log(self, name: str) -> asyncio.Task[str]:
        """Wait until a pod prints. The task gives all that it printed, once it has stopped."""
        url = f"{self.lab.kubernetes.url}{self.path_of(name)}/log?follow=true"
        async with asyncio.timeout(120):
            while not (
                reply := await self._session.get(url, headers=self._authorization)
            ).ok or not (first := await reply.content.readline()):
                reply.close()
                await asyncio.sleep(0.2)

        async def rest() -> str:
            async with reply:
                return (first + await reply.content.read()).decode()

        return asyncio.create_task(rest())

    def stop_watching(self) -> None:
        self._watching.cancel()
