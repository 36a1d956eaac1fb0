"""A cluster with kubelets and users, and the real bridge on it."""

import asyncio
import json
import random
import time
from dataclasses import dataclass
from unittest import mock

from bridge.app import Replica
from bridge.config import Settings
from bridge.slurmrest.factory import SlurmFactory
from tests.sim import clock
from tests.sim.guarantees import GPU, Guarantees, fits
from tests.sim.kube import Kube
from tests.sim.network import FakeApi, FakeConnection, Faults, Network
from tests.sim.progress import Progress
from tests.sim.slurm import Slurm
from tests.sim.slurm_job import PARTITION
from tests.sim.slurmctld import Shape

NODES = {"n1": 4, "n2": 4, "n3": 4}
SETTINGS = Settings(slurm_rest_api="unix:///none", partition=PARTITION, sweep_seconds="60")
IDLE_SECONDS = 70  # seconds with no write: longer than any back-off, sweep or scheduling interval


@dataclass(frozen=True)
class Site:
    nodes: dict  # a Shape, or a count of CPUs, by name
    users: dict  # Slurm's user, by the tenant's namespace


BUSY = Site(
    {"n1": Shape(4, 4000), "n2": Shape(4, 8000, gpus=1), "n3": Shape(8, 8000, gpus=2, threads=2)},
    {"physics": "alice", "biology": "bob"},
)


def _resources(cpus, memory, gpus):
    return {"cpu": str(cpus), "memory": f"{memory}Mi", **({GPU: str(gpus)} if gpus else {})}


class World:
    checks = Guarantees

    def __init__(self, seed, crash_after=None, site=None):
        self.site = site or Site(NODES, {})
        self.rng, self.kube, self.slurm = random.Random(seed), Kube(), self._new_slurm()
        self.foreign_pods = {}  # other schedulers' pods that run, with when each came, by UID
        self.containers = {}  # the pod as it was bound, by UID, until it has stopped
        self.guarantees = self.checks(self)
        self.progress = None
        self.network = Network(self.rng, self._on_write)
        self.writes, self.log = 0, []
        self._crash_after = crash_after
        self._bridge = self._replica = None
        self.kube.listeners.append(self._kubelet)
        for name in self.slurm.nodes:
            cpus, memory, gpus, _ = self.slurm.shape(name)
            status = {
                "allocatable": {**_resources(cpus, memory, gpus), "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            self.kube.create("nodes", {"metadata": {"name": name}, "status": status})

    def _new_slurm(self):
        return Slurm(self.site.nodes)

    def later(self, seconds, step, *arguments):
        asyncio.get_running_loop().call_later(seconds, step, *arguments)

    def note(self, text):
        self.log.append(f"{time.monotonic() - 1000:7.2f} {text}")

    def _on_write(self, side, method, path, body):
        if "/leases" in path:
            return
        self.note(f"{method} {path} {json.dumps(body)[:400]}")
        self.guarantees.on_write(side, method, path, body)
        if self.progress:
            self.progress.on_write(side, method)
        self.writes += 1
        if self.writes == self._crash_after:
            self.later(0, self.crash)

    def _connect(self, settings, rate):
        connection = FakeConnection(self.slurm, self.network, rate)
        return settings, {"": SlurmFactory(connection, settings)}

    def start(self, rate=None):
        tenants = {namespace: {"user": user} for namespace, user in self.site.users.items()}
        settings = SETTINGS.model_copy(update={"tenants": tenants}) if tenants else SETTINGS
        settings, factories = self._connect(settings, rate)
        self._replica = Replica(settings, FakeApi(self.kube, self.network), factories)
        self._bridge = asyncio.create_task(self._replica.run())

    def crash(self, down_for=1):
        if self._bridge:
            self.note("the bridge is killed")
            assert self._bridge.cancel(), self._bridge.exception()
            self._bridge, self.network.last_fault_at = None, time.time()
            self.later(down_for, self.start)

    # kubelet

    def _set_phase(self, pod, phase):
        name = pod["metadata"]["name"]
        current = self.kube.objects.get(("pods", name))
        if current and current["metadata"]["uid"] == pod["metadata"]["uid"]:
            current = self.kube.patch("pods", name, {"status": {"phase": phase}})
            if phase != "Running" and "deletionTimestamp" in current["metadata"]:
                self.kube.put("pods", name, None)

    def _stop(self, pod, phase):
        uid = pod["metadata"]["uid"]
        if self.containers.pop(uid, None) or self.foreign_pods.pop(uid, None):
            self.note(f"{pod['metadata']['name']} stops")
            self._set_phase(pod, phase)

    def _kubelet(self, kind, before, after):
        if kind != "pods" or before is None:
            return
        if after and after["spec"].get("nodeName") and not before["spec"].get("nodeName"):
            self.containers[after["metadata"]["uid"]] = after
            self.later(0.2, self._set_phase, after, "Running")
            if seconds := after["spec"]["runsFor"]:
                self.later(seconds, self._stop, after, "Succeeded")
        elif after is None or "deletionTimestamp" in after["metadata"]:
            grace = before["spec"]["terminationGracePeriodSeconds"]
            self.later(self.rng.choice((0.3, grace)), self._stop, before, "Failed")

    # users

    def pod(
        self, name, cpus=1, *, runs_for=None, gang=None, memory=6, gpus=0, namespace="ns",
        pool=None, clusters=None, **job,
    ):  # fmt: skip
        self.note(f"a user creates {name}")
        labels = (
            {"scheduling.x-k8s.io/pod-group": gang[0], "fluence.group-size": str(gang[1])}
            if gang
            else {}
        )
        annotations = {f"slurmjob.slinky.slurm.net/{key}": value for key, value in job.items()}
        annotations |= {"slurm-bridge/pool": pool} if pool else {}
        annotations |= {"slurm-bridge/clusters": clusters} if clusters else {}
        spec = {
            "schedulerName": "slurm-bridge",
            "terminationGracePeriodSeconds": 8,
            "containers": [{"resources": {"requests": _resources(cpus, memory, gpus)}}],
            "runsFor": runs_for,
        }
        metadata = {
            "name": name,
            "namespace": namespace,
            "labels": labels,
            "annotations": annotations,
        }
        if ("pods", name) not in self.kube.objects:
            self.kube.create("pods", {"metadata": metadata, "spec": spec})

    def foreign_pod(self, name, node, cpus=1, *, runs_for=None, memory=6, gpus=0):
        """Another scheduler puts a pod on the node, if it sees room there."""
        spec = {
            "schedulerName": "default-scheduler",
            "nodeName": node,
            "terminationGracePeriodSeconds": 8,
            "containers": [{"resources": {"requests": _resources(cpus, memory, gpus)}}],
        }
        pod = {"metadata": {"name": name}, "spec": spec, "status": {"phase": "Running"}}
        present = [*self.containers.values(), *(each for each, _ in self.foreign_pods.values())]
        if ("pods", name) not in self.kube.objects and fits(self, node, [pod, *present]):
            self.note(f"another scheduler puts {name} on {node}: {cpus, memory, gpus}")
            pod = self.kube.create("pods", pod)
            self.foreign_pods[pod["metadata"]["uid"]] = pod, time.time()
            if runs_for:
                self.later(runs_for, self._stop, pod, "Succeeded")

    def gang(self, name, size, cpus=1, **options):
        for number in range(size):
            self.pod(f"{name}-{number}", cpus, gang=(name, size), **options)

    def delete(self, name, *, force=False):
        if ("pods", name) in self.kube.objects:
            self.note(f"a user deletes {name}{' by force' * force}")
            self.kube.delete(name, {"gracePeriodSeconds": 0} if force else {})

    def annotate(self, name, key, value):
        if ("pods", name) in self.kube.objects:
            annotations = {f"slurmjob.slinky.slurm.net/{key}": value}
            self.kube.patch("pods", name, {"metadata": {"annotations": annotations}})

    def scancel(self, name):
        pod = self.kube.objects.get(("pods", name))
        if (job := pod and self.guarantees.job_of(pod)) and not job.ended:
            self.note(f"a user cancels job {job.id}")
            self.guarantees.cancelled.add(job.sluid)
            self.slurm.end(job, "CANCELLED")

    def native(self, cpus, comment=""):
        spec = {"cpus_per_task": cpus, "time_limit": {"number": 0.25}, "admin_comment": comment}
        self.slurm.submit(spec)

    def submit_copy(self):
        """A tenant submits a copy of their latest job, with every field that they can see."""
        signed = (job for job in reversed(self.slurm.jobs.values()) if "comment" in job.spec)
        if job := next(signed, None):
            spec = {**job.first_spec, "time_limit": {"number": 0.25}}
            self.note(f"{job.user} submits job {self.slurm.submit(spec).id}, like job {job.id}")

    def cordon(self, node, *, on):
        self.kube.patch("nodes", node, {"spec": {"unschedulable": on}})

    async def _advance(self, seconds):
        for _ in range(seconds):
            await asyncio.sleep(1)
            self.slurm.tick()
            assert not (self._bridge and self._bridge.done()), self._bridge.exception()
            self.guarantees.raise_first()

    async def _settle(self):
        quiet = 0
        for _ in range(12 * IDLE_SECONDS):
            before, led = (self.writes, len(self.slurm.accounts)), self._replica.leads()
            await self._advance(1)
            quiet = quiet + 1 if led and before == (self.writes, len(self.slurm.accounts)) else 0
            if quiet == IDLE_SECONDS:
                return
        raise AssertionError("9. At rest it writes nothing: it never comes to rest")

    async def play(self, scenario, faults):
        self.start()
        self.network.faults = faults
        scenario(self)
        await self._advance(60)
        self.network.faults = Faults()
        await self._settle()
        if self.progress:
            self.progress.at_rest()
        self.guarantees.at_rest()


def simulate(
    scenario, seed=0, faults=None, crash_after=None, *, site=None, progress=False, kind=World
):
    """Run a scenario until the bridge is idle. On a violated guarantee, print the log and raise.

    `progress` adds the checks of progress.py, which suit pods that may go on any node.
    """
    worlds = []

    async def main():
        worlds.append(world := kind(seed, crash_after, site))
        world.progress = Progress(world) if progress else None
        asyncio.get_running_loop().set_exception_handler(world.guarantees.on_error)
        with (
            mock.patch("bridge.reconcile.queue.log", world.guarantees),
            mock.patch("bridge.k8s.skipped_objects.log", world.guarantees),
        ):
            await world.play(scenario, faults or Faults())

    try:
        clock.run(main, seed)
    except AssertionError:
        print(*worlds[0].log, f"seed {seed}, crash after write {crash_after}", sep="\n")
        raise
    return worlds[0]
