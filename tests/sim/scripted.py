"""Runs a test step by step on the simulated cluster, and counts the bridge's calls to Slurm."""

import asyncio
from collections import Counter
from unittest import mock

from tests.sim import clock
from tests.sim.world import World


class Script:
    def __init__(self, kind=World, **options):
        self.world = kind(0, **options)
        self.kube, self.slurm = self.world.kube, self.world.slurm
        self.calls = Counter()
        self.refuse = lambda body: None  # returns Slurm's error number to refuse a job
        self.states = {}  # extra Slurm states, by node name
        self._handle, self.slurm.handle = self.slurm.handle, self._intercept

    def _intercept(self, method, path, body, *user):
        route = path.strip("/").split("/")[2:]
        if route in (["job", "submit"], ["job", "allocate"]):
            self.calls["submit"] += 1
            if code := self.refuse(body["job"]):
                return 422, {"errors": [{"error_number": code, "error": f"Error {code}"}]}
        elif method == "POST" and route[0] == "job" and "excluded_nodes" in body:
            self.calls["amend"] += 1
        self.calls["all"] += 1
        status, reply = self._handle(method, path, body, *user)
        for node in reply.get("nodes", ()):
            node["state"] = [*node["state"], *self.states.get(node["name"], ())]
        return status, reply

    async def wait(self, seconds):
        await self.world._advance(seconds)

    async def fill(self, *nodes):
        """Fill each node with one pod, named after the node."""
        for node in nodes:
            self.pod(node, 4, nodeSelector={"name": node})
        await self.wait(10)
        assert [self.node_of(node) for node in nodes] == list(nodes)

    def pod(self, name, cpus=1, *, requests=(), gang=None, labels=(), job=(), **spec):
        create = self.kube.create

        def amended(kind, pod):
            pod["spec"]["containers"][0]["resources"]["requests"] |= dict(requests)
            pod["metadata"]["labels"].update(labels)
            return create(kind, {**pod, "spec": {**pod["spec"], **spec}})

        with mock.patch.object(self.kube, "create", amended):
            self.world.pod(name, cpus, gang=gang, **dict(job))

    def node_of(self, name):
        return self.kube.objects["pods", name]["spec"].get("nodeName")

    def message_of(self, name):
        conditions = self.kube.objects["pods", name]["status"]["conditions"]
        return next(each["message"] for each in conditions if each["type"] == "PodScheduled")

    def jobs(self, *states):
        ours = (job for job in self.slurm.history if '"group":"node/' not in job.comment)
        return [job for job in ours if job.state in states]

    def ready(self, node, *, on):
        conditions = [{"type": "Ready", "status": "True" if on else "Unknown"}]
        self.taint(node, "node.kubernetes.io/unreachable", on=not on)
        self.kube.patch("nodes", node, {"status": {"conditions": conditions}})

    def taint(self, node, key="repair", *, on):
        taints = self.kube.objects["nodes", node].get("spec", {}).get("taints", [])
        taints = [each for each in taints if each["key"] != key]
        taints += [{"key": key, "effect": "NoSchedule"}] * on
        self.kube.patch("nodes", node, {"spec": {"taints": taints}})


def play(steps, **options):
    async def main():
        script = Script(**options)
        for node in script.slurm.nodes:
            script.kube.patch("nodes", node, {"metadata": {"labels": {"name": node}}})
        asyncio.get_running_loop().set_exception_handler(script.world.guarantees.on_error)
        with mock.patch("bridge.reconcile.queue.log", script.world.guarantees):
            script.world.start()
            await script.wait(3)
            await steps(script)

    clock.run(main, 0)
