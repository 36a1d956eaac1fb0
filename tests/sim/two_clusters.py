"""The simulated world with two Slurm clusters, and the guarantees that only it can break."""

import asyncio
import json
from collections import ChainMap

from bridge.model.errors import NotSentError
from bridge.slurmrest.factory import SlurmFactory
from tests.sim.guarantees import Guarantees, condition, job_meta, job_ref
from tests.sim.network import FakeConnection
from tests.sim.slurm import Slurm
from tests.sim.slurmctld import Shape
from tests.sim.world import BUSY, Site, World

CLUSTER = "slurm-bridge/cluster"
# East has the nodes that begin with n. Each cluster can hold any gang of the scenarios.
PLAIN = Site({"n1": 4, "n2": 4, "n3": 4, "w1": 4, "w2": 4, "w3": 4}, {})
BUSY_TWICE = Site({**BUSY.nodes, "w1": Shape(4, 8000, gpus=1), "w2": Shape(8, 8000, 2)}, BUSY.users)


def statuses(pod):
    stored = json.loads(condition(pod, "slurm-bridge/Clusters").get("message", "{}"))
    return {each["name"]: each for each in stored.get("clusters", ())}


class Both:
    """The two Slurms as one, for the checks and the scenarios that know only one."""

    handle = None

    def __init__(self, nodes, choose):
        self.east = Slurm({name: each for name, each in nodes.items() if name[0] == "n"})
        self.west = Slurm({name: each for name, each in nodes.items() if name[0] != "n"})
        self.west._serial = 10**6  # so ids are equal in the two, and sluids are not
        self.by_name, self._choose = {"east": self.east, "west": self.west}, choose
        self.called = self.east  # the one that is being written to
        self.nodes = ChainMap(self.east.nodes, self.west.nodes)

    jobs = property(
        lambda self: dict(enumerate([*self.east.jobs.values(), *self.west.jobs.values()]))
    )
    accounts = property(lambda self: self.east.accounts + self.west.accounts)
    history = property(lambda self: self.east.history + self.west.history)
    drains = property(lambda self: self.east.drains | self.west.drains)
    down = property(lambda self: self.east.down | self.west.down)
    not_responding = property(lambda self: self.east.not_responding | self.west.not_responding)

    def with_node(self, node):
        return self.east if node in self.east.nodes else self.west

    def shape(self, node):
        return self.with_node(node).shape(node)

    def usage(self, node, *counts):
        return self.with_node(node).usage(node, *counts)

    def find(self, name):
        return self.called.find(name)

    def submit(self, spec):
        return self._choose((self.east, self.west)).submit(spec)

    def end(self, job, state):
        (self.east if any(job is each for each in self.east.history) else self.west).end(job, state)

    def wipe(self):
        self.east.wipe()
        self.west.wipe()

    def tick(self):
        self.east.tick()
        self.west.tick()


class ClusterGuarantees(Guarantees):
    def __init__(self, world):
        super().__init__(world)
        world.slurm.east.on_drop = world.slurm.west.on_drop = world.slurm.on_drop

    def jobs_of(self, pod):
        nonces = {each.get("job", {}).get("nonce", "") for each in statuses(pod).values()}
        jobs = self._world.slurm.history
        return [self.job_of(pod), *(job for job in jobs if job_meta(job).get("nonce") in nonces)]

    def _on_change(self, kind, before, after):
        super()._on_change(kind, before, after)
        for name, status in statuses(after).items() if kind == "pods" and before and after else ():
            if status.get("withdrawn") and not statuses(before).get(name, {}).get("withdrawn"):
                jobs = (job for job in self.jobs_of(before) if job)
                cancelled = any(job.sluid in self.cancelled for job in jobs)
                self.check(cancelled, "Our own cancel is taken for a user's")

    def _on_bind(self, pod, node, ref):
        super()._on_bind(pod, node, ref)
        slurms, gang = (
            self._world.slurm,
            pod["metadata"]["labels"].get("scheduling.x-k8s.io/pod-group"),
        )
        named = ref.get("backendCluster")
        self.check(
            not named or node in slurms.by_name[named].nodes, "A pod names the wrong cluster"
        )
        for other in filter(self._still_exists, self._world.containers.values()) if gang else ():
            if other["metadata"]["labels"].get("scheduling.x-k8s.io/pod-group") == gang:
                together = slurms.with_node(other["spec"]["nodeName"]) is slurms.with_node(node)
                self.check(together, "A gang spans clusters")

    def _is_blocked_by_foreign_pods(self, pod):
        """Or it has been withdrawn from a cluster, and the other cannot take it."""
        withdrawn = any(each.get("withdrawn") for each in statuses(pod).values())
        stuck = all(
            each.get("outlook") == "stuck" or each.get("withdrawn")
            for each in statuses(pod).values()
        )
        return (withdrawn and stuck) or self._fits_in_neither(pod)

    def _fits_in_neither(self, pod):
        slurm, nodes, blocked = self._world.slurm, self._world.slurm.nodes, []
        for each in slurm.by_name.values():
            slurm.nodes = each.nodes
            blocked.append(super()._is_blocked_by_foreign_pods(pod))
        slurm.nodes = nodes
        return all(blocked)

    def at_rest(self):
        for pod in self._world.kube.all("pods"):
            if job_ref(pod) and pod["status"]["phase"] == "Running":
                named = job_ref(pod)["backendCluster"]
                self.check(pod["metadata"]["labels"][CLUSTER] == named, "A pod lacks its label")
        super().at_rest()


class ClusterConnection(FakeConnection):
    def __init__(self, world, name, rate):
        super().__init__(world.slurm.by_name[name], world.network, rate)
        self._world, self._name = world, name

    async def _send(self, *arguments):
        while self._world.outages.get(self._name) == "hangs":  # noqa: ASYNC110
            await asyncio.sleep(0.5)
        if self._name in self._world.outages:
            raise NotSentError("connection refused")
        return await super()._send(*arguments)


class TwoClusterWorld(World):
    checks = ClusterGuarantees

    def __init__(self, seed, crash_after=None, site=None):
        super().__init__(seed, crash_after, site or PLAIN)
        self.outages = {}  # "hangs" or "is down", by cluster
        self.entries = {"east": {}, "west": {}}  # of the setting `clusters`, or else the one's name
        self.failover = 10
        for name, slurm in self.slurm.by_name.items():
            slurm.handle = self._checked(slurm, name)
        self.network.on_write = self._on_kubernetes_write

    def _new_slurm(self):
        return Both(self.site.nodes, lambda options: self.rng.choice(options))  # noqa: PLW0108

    def _on_kubernetes_write(self, side, *write):
        if side == "kube":
            self._on_write(side, *write)

    def _checked(self, slurm, name):
        handle = slurm.handle

        def checked(method, path, body, *user):
            if method != "GET":
                self.slurm.called = slurm
                self._on_write("slurm", method, f"{name}/{path}", body)
            return handle(method, path, body, *user)

        return checked

    def _connect(self, settings, rate):
        if isinstance(self.entries, str):
            connection = ClusterConnection(self, self.entries, rate)
            return settings, {"": SlurmFactory(connection, settings)}
        entries = [
            {"name": name, "slurmRestApi": f"unix:///{name}", **own}
            for name, own in self.entries.items()
        ]
        changes = {"clusters": entries, "failover_seconds": self.failover}
        settings, factories = settings.model_copy(update=changes), {}
        for name, own in settings.by_cluster.items():
            connection = ClusterConnection(self, name, rate)
            connection.cluster = name
            factories[name] = SlurmFactory(connection, own)
        return settings, factories

    def fail(self, cluster, how, seconds):
        self.note(f"{cluster} {how} for {seconds:.0f} s")
        self.outages[cluster] = how
        self.later(seconds, self.outages.pop, cluster, None)
