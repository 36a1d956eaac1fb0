"""The mirror alone on the virtual clock, between a fake Slurm and a fake Kubernetes."""

import asyncio
import functools
import json
import random
import time
from types import SimpleNamespace

import httpx

from bridge.config import Settings
from bridge.k8s.namespace_cache import NamespaceCache
from bridge.model.errors import OutcomeUnknownError
from bridge.model.job_cache import JobCache
from bridge.reconcile.mirror.wiring import Mirror, keep_mirror
from bridge.slurmrest.api.errors import NO_SUCH_JOB, SlurmRefusedError
from bridge.slurmrest.tracking.native_jobs import SlurmNativeJobs
from tests.sim import clock
from tests.sim.kube import Kube, refuse
from tests.sim.network import FakeApi, Network

TENANTS = {"a": {"user": "alice"}, "b-*": {"user": "bob"}}


def number(value):
    return {"set": True, "number": int(value)}


class KubeWithCrd(Kube):
    has_crd, full, banned = True, (), ()

    def handle(self, method, path, body, query):
        if "slurmjobs" not in path:
            return super().handle(method, path, body, query)
        if not self.has_crd:
            raise refuse(404, "not found")
        if method == "POST":
            if (namespace := path.split("/")[-2]) in self.full:
                raise refuse(403, "exceeded quota")
            if body["metadata"]["name"] in self.banned:
                raise refuse(422, "a policy denies it")
            body["metadata"]["namespace"] = namespace
        if method == "DELETE" and "labelSelector" in query:
            for each in self._selected(query)[: int(query["limit"])]:
                self.put("slurmjobs", each["metadata"]["name"], None)
            return {}
        if method == "GET" and "labelSelector" in query:
            return {"metadata": {"resourceVersion": "1"}, "items": self._selected(query)}
        if method == "DELETE":
            self._current("slurmjobs", name := path.split("/")[-1], body["preconditions"])
            return self.put("slurmjobs", name, None)
        return super().handle(method, path, body, query)

    def _selected(self, query):
        label = tuple(query["labelSelector"].split("="))
        return [e for e in self.all("slurmjobs") if label in e["metadata"]["labels"].items()]


class Site:
    """To SlurmNativeJobs it is both the connection and the tracker."""

    cluster, polled_at, in_flight, seconds_per_job_read = "", 1, (), 0

    def __init__(self, seed):
        self.kube, self.cache, self.jobs, self.states = KubeWithCrd(), JobCache(), {}, {}
        self.reads, self.writes, self.is_down, self.pods_wait = [], [], False, False
        self.network = Network(random.Random(seed), lambda *_: self.writes.append(time.time()))
        self.odd = {}  # by job, what a read of it raises or returns
        self.lists, self.list_seconds, self.lists_fail = [], 0.01, False
        self.searches, self.seconds_to_fail, self.read_seconds = [], 0, {}
        self.notes_changes, self._noted = True, ("", 0)  # the jobs, and Slurm's last_job_update
        self._task = None
        for name in ("a", "b-1", "rest"):
            self.kube.create("namespaces", {"metadata": {"name": name}})

    def put(self, job_id, state="PENDING", user="alice", **fields):
        ended = {"end_time": number(time.time())} if state not in ("PENDING", "RUNNING") else {}
        self.jobs[job_id] = {
            "job_id": job_id, "job_state": [state], "user_name": user, "state_reason": "Priority",
            "submit_time": number(clock.EPOCH + job_id), **ended, **fields,
        }  # fmt: skip
        self.states = {**self.states, str(job_id): (state,)}

    def purge(self, job_id):
        del self.jobs[job_id]
        self.states = {name: each for name, each in self.states.items() if name != str(job_id)}

    async def call(self, method, route, model, item):
        assert (method, route) == ("GET", "job/")
        self.reads.append(time.time())
        await asyncio.sleep(self.read_seconds.get(item, 0.005))
        if self.is_down or self.network.injects("lost_reply"):
            raise OutcomeUnknownError("no answer")
        if isinstance(odd := self.odd.get(item), Exception):
            raise odd
        if odd:
            return model.model_validate(odd)
        if item not in self.jobs:
            raise SlurmRefusedError("Invalid job id", NO_SUCH_JOB)
        tasks = (job for job in self.jobs.values() if job.get("array_job_id") == number(item))
        return model.model_validate({"jobs": [*tasks] or [self.jobs[item]]})

    async def get(self, route, read, **_):
        """As in slurmctld, a change counts if it was in the second of `update_time`, or later."""
        now, jobs = int(time.time()), json.dumps([*self.jobs.values()])
        if self.notes_changes and jobs != self._noted[0]:
            self._noted = jobs, now
        self.searches.append(time.time())
        if self.is_down or self.lists_fail or self.network.injects("lost_reply"):
            await asyncio.sleep(self.seconds_to_fail)
            raise OutcomeUnknownError("no answer")
        if int(route.partition("update_time=")[2] or 0) > self._noted[1]:
            jobs, now = "[]", 0
        else:
            self.lists.append(time.time())
            await asyncio.sleep(self.list_seconds)
        text = f'{{"jobs": {jobs}, "last_update": {json.dumps(number(now))}}}'
        return await read(httpx.Response(200, text=text))

    def start(self, **settings):
        self.stop()
        policy = Settings(mirror_jobs="true", **{"tenants": TENANTS, **settings}).mirror
        namespaces = NamespaceCache(api := FakeApi(self.kube, self.network))
        self.source = SlurmNativeJobs(self, self)
        backends = {"": SimpleNamespace(native_jobs=lambda: self.source)}
        make = functools.partial(Mirror, policy, api, backends, namespaces, lambda: self.pods_wait)

        async def run():
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(namespaces.informers.run())
                await namespaces.informers.synced()
                await keep_mirror(make)

        self._task = asyncio.create_task(run())

    def stop(self):
        if self._task:
            self._task.cancel()

    def shown(self, field="state"):
        found = self.kube.all("slurmjobs")
        return {int(e["metadata"]["name"]): {**e["metadata"], **e["status"]}[field] for e in found}


def simulated(test):
    def run(capsys, seed=0):
        async def main():
            await test(site := Site(seed))
            site.stop()

        clock.run(main, seed)
        assert "the mirror has failed" not in capsys.readouterr().err

    return run


def busiest_second(times):
    return max(sum(0 <= each - start < 1 for each in times) for start in times)
