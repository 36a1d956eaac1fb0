"""A lab as a benchmark sees it: either scheduler, a way to make pods, and a watch on them."""

import asyncio
import contextlib
import json
import ssl
import sys
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from typing import Any, Self

import aiohttp

from lab import probes
from lab.cluster import Lab
from lab.shell import LabError, wait_for

BRIDGE, DEFAULT = "slurm-bridge", "default-scheduler"
TITLES = {BRIDGE: "slurm-bridge", DEFAULT: "kube-scheduler"}
PARTITION = "simulated"

Json = dict[str, Any]

_PODS = "/api/v1/namespaces/default/pods"
_JOB_ID = "scheduler.slinky.slurm.net/slurm-jobid"


def member(
    scheduler: str, gang: str, size: int, number: int, limits: Mapping[str, object], **job: str
) -> Json:
    """A pod of a gang. `job` holds job annotations, without their prefix."""
    container = {"name": "main", "image": "busybox:stable", "resources": {"limits": limits}}
    elsewhere = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["h1"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}
    return {
        "metadata": {
            "name": f"{gang}-{number}",
            "labels": {"scheduling.x-k8s.io/pod-group": gang, "fluence.group-size": str(size)},
            "annotations": {f"slurmjob.slinky.slurm.net/{key}": text for key, text in job.items()},
        },
        "spec": {
            "schedulerName": scheduler,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            },
            "containers": [container],
        },
    }


def on_hybrid_node(name: str, script: str, grace: int, **job: str) -> Json:
    pod = member(BRIDGE, name, 1, 0, {"cpu": 1, "memory": "32Mi"}, **job)
    pod["metadata"]["name"] = name
    pod["spec"] |= {"affinity": {}, "terminationGracePeriodSeconds": grace}
    pod["spec"]["containers"][0]["command"] = ["sh", "-c", script]
    return pod


def leads(lab: Lab, port: int) -> bool:
    """Only a replica that is at work answers the Prolog."""
    return probes.serves(lab.sandbox, port, "/nodes/none/clear")


class Site:
    def __init__(self, lab: Lab, session: aiohttp.ClientSession) -> None:
        self.lab = lab
        self._session = session
        self._changed = asyncio.Event()
        self._watching: asyncio.Task[None]
        self._processes: list[asyncio.subprocess.Process] = []
        self._kube_token = json.loads(lab.kubernetes.kubeconfig.read_text())["users"][0]["user"]
        self.bound_at: dict[str, float] = {}  # by the pod's name; monotonic
        self.job_of: dict[str, int] = {}
        self.present: set[str] = set()

    @classmethod
    @contextlib.asynccontextmanager
    async def of(cls, lab: Lab) -> AsyncIterator[Self]:
        tls = ssl.create_default_context(cafile=lab.kubernetes.certificate)
        connector = aiohttp.TCPConnector(ssl=tls, limit=16)
        async with (
            aiohttp.ClientSession(connector=connector, read_bufsize=2**20) as session,
            asyncio.TaskGroup() as tasks,
        ):
            site = cls(lab, session)
            site._watching = tasks.create_task(site._watch())
            try:
                yield site
            finally:
                site.stop_watching()
                for process in (each for each in site._processes if each.returncode is None):
                    process.kill()
                    await process.wait()

    @property
    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._kube_token['token']}"}

    async def _call(self, method: str, url: str, headers: dict[str, str], body: object) -> Json:
        limit = aiohttp.ClientTimeout(60)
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

    async def _watch(self) -> None:
        version, limit = "", aiohttp.ClientTimeout(3600)
        while True:  # the API server drops a watcher that falls behind
            url = f"{self.lab.kubernetes.url}{_PODS}?watch=true&resourceVersion={version}"
            async with self._session.get(url, headers=self._authorization, timeout=limit) as reply:
                async for line in reply.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise LabError(f"the watch on pods failed: {event['object']}")
                    version = event["object"]["metadata"]["resourceVersion"]
                    self._note(event["object"], deleted=event["type"] == "DELETED")

    def _note(self, pod: Json, *, deleted: bool) -> None:
        name = pod["metadata"]["name"]
        if pod["spec"].get("nodeName"):
            self.bound_at.setdefault(name, time.monotonic())
        if job_id := pod["metadata"].get("labels", {}).get(_JOB_ID):
            self.job_of[name] = int(job_id)
        (self.present.discard if deleted else self.present.add)(name)
        self._changed.set()

    async def until(self, holds: Callable[[], object], limit: float = 120) -> None:
        """Wait for something about the pods. Raises TimeoutError."""
        async with asyncio.timeout(limit):
            while not holds():
                self._changed.clear()
                await self._changed.wait()

    async def create(self, pod: Json) -> str:
        return str((await self.kube("POST", _PODS, pod))["metadata"]["name"])

    async def finish(self, names: Collection[str]) -> None:
        """Stand in for kubelet."""
        done = {"status": {"phase": "Succeeded"}}
        await asyncio.gather(*(self.kube("PATCH", f"{_PODS}/{n}/status", done) for n in names))

    async def clear(self) -> None:
        """Remove every pod, and wait until Slurm has no job left."""
        await self.finish(self.present & self.bound_at.keys())
        await self.kube("DELETE", _PODS)
        await self.until(lambda: not self.present)
        squeue = self.lab.slurm.run
        await asyncio.to_thread(wait_for, "an empty queue", lambda: not squeue("squeue", "-h"))
        self.bound_at.clear()
        self.job_of.clear()

    @contextlib.asynccontextmanager
    async def scheduler(self, name: str, **settings: str) -> AsyncIterator[None]:
        """Run one of the two. `settings` are the bridge's, by the ends of their variables."""
        if name == DEFAULT:
            await asyncio.to_thread(self.lab.kubernetes.scheduler.start)
            yield
            await self.clear()
            await asyncio.to_thread(self.lab.kubernetes.scheduler.stop)
            return
        process = await self.start_bridge(8080, **settings)
        await asyncio.to_thread(wait_for, "the bridge", lambda: leads(self.lab, 8080))
        yield
        await self.clear()
        process.terminate()
        await process.wait()

    async def start_bridge(self, port: int, **settings: str) -> asyncio.subprocess.Process:
        """It is killed when the benchmark ends, at the latest."""
        settings = {"partition": PARTITION, "listen_address": f"127.0.0.1:{port}", **settings}
        env = self.lab.environment() | {f"SLURM_BRIDGE_{k.upper()}": v for k, v in settings.items()}
        with (self.lab.directory / f"log/slurm-bridge-{port}.log").open("a") as log:
            command = (sys.executable, "-m", "bridge", "run")
            process = await asyncio.create_subprocess_exec(*command, env=env, stderr=log)
        self._processes.append(process)
        await asyncio.to_thread(
            wait_for, "the bridge", lambda: probes.listens(self.lab.sandbox, port)
        )
        return process

    async def follow_log(self, name: str) -> asyncio.Task[str]:
        """Wait until a pod prints. The task gives all that it printed, once it has stopped."""
        url = f"{self.lab.kubernetes.url}{_PODS}/{name}/log?follow=true"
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
