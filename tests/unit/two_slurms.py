"""A site with the clusters east and west, made of the simulation's fakes, for the commands."""

import asyncio
import json
from dataclasses import replace
from types import SimpleNamespace

from bridge.client import access
from bridge.formats import names
from bridge.k8s import clusters_condition, job_condition
from bridge.model.cluster_status import shown_job, shown_waiting
from bridge.model.errors import NotSentError
from bridge.model.job import JobMeta, JobRef, Member, QueueStatus
from bridge.model.ownership import Owner
from bridge.model.pod import ClusterStatus, Waiting
from bridge.model.reasons.queued import Queued
from tests.sim.kube import Kube
from tests.sim.network import FakeApi, FakeConnection, Network
from tests.sim.slurm import Slurm
from tests.sim.slurm_job import PARTITION
from tests.sim.slurmctld import Shape
from tests.unit import samples
from tests.unit.test_cli import run

START = 1_900_000_000


class _Kube(Kube):
    def handle(self, method, path, body, query):
        if path.endswith("reviews"):
            return {"status": {"allowed": True, "userInfo": {"username": "me"}}}
        if path == "/version":
            return {"gitVersion": "v1"}
        field, _, name = query.get("fieldSelector", "").partition("=")
        by_name = field == "metadata.name"
        reply = super().handle(method, path, body, {} if by_name else query)
        label, _, value = query.get("labelSelector", "").partition("=")
        for item in [*reply.get("items", ())] if reply else ():
            found = item["metadata"].get("labels", {}).get(label)
            is_unlabelled = label and (found is None or value not in ("", found))
            if is_unlabelled or (by_name and item["metadata"]["name"] != name):
                reply["items"].remove(item)
        return reply


class _Connection(FakeConnection):
    def __init__(self, site, settings):
        self.host = settings.slurm_rest_api.removeprefix("unix:///")
        super().__init__(site.slurms[self.host], site.network)
        self.site, self.cluster = site, settings.cluster

    async def _send(self, method, path, body, user):
        self.site.calls.append((self.host, path))
        if self.host in self.site.down:
            raise NotSentError("cannot connect")
        if (route := self.site.hangs.get(self.host)) is not None and route in path:
            self.site.hanging += 1
            self.site.most_hanging = max(self.site.most_hanging, self.site.hanging)
            try:
                await asyncio.Event().wait()
            finally:
                self.site.hanging -= 1
        return await super()._send(method, path, body, user)


def queued(cluster, job_id, reason="Resources", start=None):
    queue = QueueStatus(PARTITION, reason, expected_start=start)
    ref = JobRef(job_id, f"{cluster}{job_id}", queue=queue, cluster=cluster)
    return ClusterStatus(cluster, ref, Waiting.of(Queued(job_id, queue)))


def granted(cluster, job_id, **fields):
    return replace(JobRef(job_id, f"{cluster}{job_id}", stage="granted", cluster=cluster), **fields)


def _condition(kind, message, status="True", **more):
    return {"type": kind, "status": status, "message": message, **more}


class Site:
    def __init__(self, monkeypatch, folder):
        self.kube, self._folder = _Kube(), folder
        self.network = Network(SimpleNamespace(uniform=lambda *_: 0, random=lambda: 1))
        self.slurms = {"east": Slurm({"e1": 2}), "west": Slurm({"w1": Shape(8, gpus=4)})}
        self.down, self.calls = set(), []
        self.hangs, self.hanging, self.most_hanging = {}, 0, 0  # at which route, by cluster
        self.settings = {"partition": PARTITION, "leaderElection": False}
        self.entries = {name: {"slurmRestApi": f"unix:///{name}"} for name in self.slurms}
        self.node("e1", 2, tainted_for="east")
        self.node("w1", 8, gpus=4, tainted_for="west")

        async def connect(opened, _):
            vars(opened).update(_api=FakeApi(self.kube, self.network), namespace="ns")

        monkeypatch.setenv("SLURM_JWT", "a.b.c")
        monkeypatch.setattr(access.Access, "_connect_kubernetes", connect)
        monkeypatch.setattr(access, "open_connection", lambda own, _: _Connection(self, own))

    def node(self, name, cpus=2, *, gpus=0, tainted_for=None, labels=None):
        room = {"cpu": str(cpus), "memory": "64000Mi", "pods": "9", "nvidia.com/gpu": str(gpus)}
        marks = {names.TAINT_OWNER_ANNOTATION: "slurm-bridge"} if tainted_for else {}
        marks |= {names.TAINT_CLUSTER_ANNOTATION: tainted_for} if tainted_for else {}
        taint = {"key": names.TAINT, "value": "slurm-bridge", "effect": "NoSchedule"}
        node = {
            "metadata": {"name": name, "uid": name, "labels": labels or {}, "annotations": marks},
            "spec": {"taints": [taint] if tainted_for else []},
            "status": {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }
        self.kube.put("nodes", name, node)

    def pod(self, name, *statuses, ref=None, node=None, cpus=1, **metadata):
        """It waits in the clusters of `statuses`, or runs on `node` with the job `ref`."""
        container = samples.asking({"cpu": str(cpus), "memory": "64Mi"}, name="main")
        raw = samples.raw_pod(name, schedulerName="slurm-bridge", containers=[container])
        raw["metadata"] |= {"labels": {}, **metadata}
        raw["spec"] |= {"terminationGracePeriodSeconds": 0, **({"nodeName": node} if node else {})}
        conditions = []
        if ref := ref or shown_job(statuses):
            raw["metadata"]["labels"][names.JOB_ID_LABEL] = str(ref.job_id)
            conditions.append(_condition(names.JOB_CONDITION, job_condition.write(ref)))
        if why := shown_waiting(statuses):
            conditions += [
                _condition("PodScheduled", why.message, "False", reason=why.reason),
                _condition(names.CLUSTERS_CONDITION, clusters_condition.write(statuses)),
            ]
        raw["status"] = {"phase": "Running" if node else "Pending", "conditions": conditions}
        return self.kube.put("pods", name, {"apiVersion": "v1", "kind": "Pod", **raw})

    def job(self, cluster, nonce, group="pod/ns/p/u"):
        """A pending job of the bridge's, with the cluster's next id."""
        meta = JobMeta(group, nonce, (Member("ns", "p", "u", 0),), {"cpus": 1, "memory": 64})
        comment = Owner("slurm-bridge", "cluster", cluster).write(meta)
        return self.slurms[cluster].submit({"admin_comment": comment, "partition": PARTITION})

    @property
    def pods(self):
        return sorted(pod["metadata"]["name"] for pod in self.kube.all("pods"))

    def run(self, *words, config=True, given=None):
        clusters = [{"name": name, **entry} for name, entry in self.entries.items()]
        (file := self._folder / "bridge.yaml").write_text(
            json.dumps({**self.settings, **({"clusters": clusters} if clusters else {})})
        )
        return run(*words, *(("--config", str(file)) if config else ()), given=given)

    def json(self, *words, **options):
        return json.loads(self.run(*words, "-ojson", **options).stdout)

    def table(self, *words, **options):
        return [line.split() for line in self.run(*words, **options).stdout.splitlines()]
