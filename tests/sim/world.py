"""A cluster with kubelets and users, and the real bridge on it."""

import asyncio
import json
import random
import time
from unittest import mock

from bridge.app import Replica
from bridge.config import Settings
from tests.sim import clock
from tests.sim.kube import Kube
from tests.sim.links import FakeApi, FakeConnection, Faults, Line
from tests.sim.promises import Promises
from tests.sim.slurm import PARTITION, Slurm

NODES = {"n1": 4, "n2": 4, "n3": 4}
SETTINGS = Settings(slurm_rest_api="unix:///none", partition=PARTITION, sweep_seconds="60")


class World:
    def __init__(self, seed, crash_after=None):
        self.rng, self.kube, self.slurm = random.Random(seed), Kube(), Slurm(NODES)
        self.containers = {}  # the pod as it was bound, by UID, until it has stopped
        self.promises = Promises(self)
        self.line = Line(self.rng, self._on_write)
        self.writes, self.log = 0, []
        self._crash_after = crash_after
        self._bridge = None
        self.kube.listeners.append(self._kubelet)
        for name, cpus in NODES.items():
            status = {
                "allocatable": {"cpu": str(cpus), "memory": "64000Mi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            self.kube.create("nodes", {"metadata": {"name": name}, "status": status})

    def later(self, seconds, step, *arguments):
        asyncio.get_running_loop().call_later(seconds, step, *arguments)

    def note(self, text):
        self.log.append(f"{time.monotonic() - 1000:7.2f} {text}")

    def _on_write(self, side, method, path, body):
        if "/leases" in path:
            return
        self.note(f"{method} {path} {json.dumps(body)[:400]}")
        self.promises.on_write(side, method, path, body)
        self.writes += 1
        if self.writes == self._crash_after:
            self.later(0, self.crash)

    def start(self, rate=None):
        api, connection = FakeApi(self.kube, self.line), FakeConnection(self.slurm, self.line, rate)
        self._bridge = asyncio.create_task(Replica(SETTINGS, api, connection).run())

    def crash(self, down_for=1):
        if self._bridge:
            self.note("the bridge is killed")
            assert self._bridge.cancel(), self._bridge.exception()
            self._bridge = None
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
        if self.containers.pop(pod["metadata"]["uid"], None):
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

    def pod(self, name, cpus=1, *, runs_for=None, gang=None, **job):
        self.note(f"a user creates {name}")
        labels = (
            {"scheduling.x-k8s.io/pod-group": gang[0], "fluence.group-size": str(gang[1])}
            if gang
            else {}
        )
        annotations = {f"slurmjob.slinky.slurm.net/{key}": value for key, value in job.items()}
        spec = {
            "schedulerName": "slurm-bridge",
            "terminationGracePeriodSeconds": 8,
            "containers": [{"resources": {"requests": {"cpu": str(cpus), "memory": "6Mi"}}}],
            "runsFor": runs_for,
        }
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        if ("pods", name) not in self.kube.objects:
            self.kube.create("pods", {"metadata": metadata, "spec": spec})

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
        if (job := pod and self.promises.job_of(pod)) and not job.ended:
            self.note(f"a user cancels job {job.id}")
            self.promises.cancelled.add(job.sluid)
            self.slurm.end(job, "CANCELLED")

    def native(self, cpus, comment=""):
        spec = {"cpus_per_task": cpus, "time_limit": {"number": 0.25}, "admin_comment": comment}
        self.slurm.submit(spec)

    def cordon(self, node, *, on):
        self.kube.patch("nodes", node, {"spec": {"unschedulable": on}})

    async def _pass(self, seconds):
        for _ in range(seconds):
            await asyncio.sleep(1)
            self.slurm.tick()
            assert not (self._bridge and self._bridge.done()), self._bridge.exception()
            self.promises.raise_first()

    async def _settle(self):
        """Until nothing has been written for longer than any back-off or sweep."""
        for _ in range(12):
            before, was_up = (self.writes, len(self.slurm.accounts)), self._bridge is not None
            await self._pass(70)
            if was_up and before == (self.writes, len(self.slurm.accounts)):
                return
        raise AssertionError("9. At rest it writes nothing: it never comes to rest")

    async def play(self, scenario, faults):
        self.start()
        self.line.faults = faults
        scenario(self)
        await self._pass(60)
        self.line.faults = Faults()
        await self._settle()
        self.promises.at_rest()


def simulate(scenario, seed=0, faults=None, crash_after=None):
    """Returns the world at rest. On a broken promise it prints all that happened, and raises."""
    worlds = []

    async def main():
        worlds.append(world := World(seed, crash_after))
        asyncio.get_running_loop().set_exception_handler(world.promises.on_error)
        with mock.patch("bridge.reconcile.queue.log", world.promises):
            await world.play(scenario, faults or Faults())

    try:
        clock.run(main, seed)
    except AssertionError:
        print(*worlds[0].log, f"seed {seed}, crash after write {crash_after}", sep="\n")
        raise
    return worlds[0]
