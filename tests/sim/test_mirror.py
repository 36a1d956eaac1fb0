"""The mirror's budgets, timers and faults, on the virtual clock. No pod is scheduled here."""

import asyncio
import functools
import random
import time
from types import SimpleNamespace

import pytest

from bridge.config import Settings
from bridge.k8s.namespace_cache import NamespaceCache
from bridge.model.errors import OutcomeUnknownError
from bridge.model.job_cache import JobCache
from bridge.reconcile.mirror.wiring import Mirror, keep_mirror
from bridge.slurmrest.api.errors import NO_SUCH_JOB, SlurmRefusedError
from bridge.slurmrest.tracking.native_jobs import SlurmNativeJobs
from tests.sim import clock
from tests.sim.kube import Kube, refuse
from tests.sim.network import FakeApi, Faults, Network

TENANTS = {"a": {"user": "alice"}, "b-*": {"user": "bob"}}


def number(value):
    return {"set": True, "number": int(value)}


class KubeWithCrd(Kube):
    has_crd, full = True, ()

    def handle(self, method, path, body, query):
        if "slurmjobs" not in path:
            return super().handle(method, path, body, query)
        if not self.has_crd:
            raise refuse(404, "not found")
        if method == "POST":
            if (namespace := path.split("/")[-2]) in self.full:
                raise refuse(403, "exceeded quota")
            body["metadata"]["namespace"] = namespace
        if method == "DELETE":
            self._current("slurmjobs", name := path.split("/")[-1], body["preconditions"])
            return self.put("slurmjobs", name, None)
        return super().handle(method, path, body, query)


class Site:
    """To SlurmNativeJobs it is both the connection and the tracker."""

    cluster, polled_at, in_flight, seconds_per_job_read = "", 1, (), 0

    def __init__(self, seed):
        self.kube, self.cache, self.jobs, self.states = KubeWithCrd(), JobCache(), {}, {}
        self.reads, self.writes, self.is_down, self.pods_wait = [], [], False, False
        self.network = Network(random.Random(seed), lambda *_: self.writes.append(time.time()))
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
        await asyncio.sleep(0.005)
        if self.is_down or self.network.injects("lost_reply"):
            raise OutcomeUnknownError("no answer")
        if item not in self.jobs:
            raise SlurmRefusedError("Invalid job id", NO_SUCH_JOB)
        tasks = (job for job in self.jobs.values() if job.get("array_job_id") == number(item))
        return model.model_validate({"jobs": [*tasks] or [self.jobs[item]]})

    def start(self, **settings):
        self.stop()
        policy = Settings(mirror_jobs="true", tenants=TENANTS, **settings).mirror
        namespaces = NamespaceCache(api := FakeApi(self.kube, self.network))
        backends = {"": SimpleNamespace(native_jobs=lambda: SlurmNativeJobs(self, self))}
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


@simulated
async def test_a_change_overtakes_a_backlog_and_the_budget_holds(site):
    for job_id in range(1, 201):
        site.put(job_id)
    site.start(mirror_requests_per_second=10)
    await asyncio.sleep(5)
    site.put(200, "RUNNING")
    await asyncio.sleep(10)

    assert site.shown()[200] == "RUNNING"
    assert len(site.shown()) < 160
    await asyncio.sleep(30)
    assert len(site.shown()) == len(site.writes) == 200
    assert max(map(busiest_second, (site.reads, site.writes))) <= 11  # one may arrive late


@simulated
async def test_at_rest_it_reads_within_its_budget_and_writes_nothing(site):
    for job_id in range(1, 81):
        site.put(job_id)
    site.start()
    await asyncio.sleep(20)
    site.reads.clear()
    site.writes.clear()
    await asyncio.sleep(20)
    assert (busiest_second(site.reads), site.writes) == (10, [])

    for job in site.jobs.values():
        job["state_reason"] = "JobHeldAdmin"
    await asyncio.sleep(10)
    assert {*site.shown("reason").values()} == {"JobHeldAdmin"}


@simulated
async def test_it_makes_no_call_while_pods_wait(site):
    site.start()
    await asyncio.sleep(5)
    site.pods_wait = True
    site.put(1)
    await asyncio.sleep(60)
    assert site.reads == site.writes == []

    site.pods_wait = False
    await asyncio.sleep(5)
    assert site.shown() == {1: "PENDING"}


@simulated
async def test_an_ended_job_stays_for_its_time_whenever_slurm_forgets_it(site):
    site.start(mirror_ended_seconds=60)
    site.put(1, "FAILED")
    site.put(2, "COMPLETED")
    site.put(3, "RUNNING")
    await asyncio.sleep(5)
    site.purge(1)
    site.purge(3)
    await asyncio.sleep(50)
    assert site.shown() == {1: "FAILED", 2: "COMPLETED"}

    await asyncio.sleep(10)
    assert site.shown() == {}


@simulated
async def test_an_outage_deletes_nothing_even_across_a_restart(site):
    site.put(1)
    site.put(2)
    site.start()
    await asyncio.sleep(5)
    site.is_down = True
    site.purge(2)
    site.start()
    await asyncio.sleep(120)
    assert site.shown() == {1: "PENDING", 2: "PENDING"}

    site.is_down = False
    await asyncio.sleep(15)
    assert (site.shown(), len(site.writes)) == ({1: "PENDING"}, 3)


@simulated
async def test_a_namespace_that_refuses_delays_no_other(site):
    site.kube.full = ("a",)
    for job_id in range(1, 101):
        site.put(job_id)
    site.put(101, user="bob")
    site.start()
    await asyncio.sleep(10)
    assert site.shown("namespace") == {101: "b-1"}
    await asyncio.sleep(120)
    assert len(site.writes) < 12

    site.kube.full = ()
    await asyncio.sleep(70)
    assert len(site.shown()) == 101


@simulated
async def test_jobs_move_as_namespaces_come_and_go(site):
    site.put(1, user="bob")
    site.put(2, user="carol")
    site.start(mirror_namespace="rest")
    await asyncio.sleep(5)
    assert site.shown("namespace") == {1: "b-1", 2: "rest"}

    site.kube.create("namespaces", {"metadata": {"name": "b-2"}})
    await asyncio.sleep(5)
    assert site.shown("namespace") == {1: "rest", 2: "rest"}
    site.start()
    await asyncio.sleep(5)
    assert site.shown() == {}


@simulated
async def test_it_waits_for_its_crd_and_leaves_the_objects_of_others(site):
    site.kube.has_crd = False
    site.put(1)
    site.put(2)
    for name, instance in (("2", "other"), ("7", "other"), ("east-8", "slurm-bridge")):
        labels = {"slurm-bridge/instance": instance}
        metadata = {"name": name, "namespace": "a", "labels": labels}
        site.kube.create("slurmjobs", {"metadata": metadata, "status": {"state": "THEIRS"}})
    site.start()
    await asyncio.sleep(30)
    assert site.reads == site.writes == []

    site.kube.has_crd = True
    await asyncio.sleep(40)
    assert site.shown() == {1: "PENDING", 2: "THEIRS", 7: "THEIRS"}


@simulated
async def test_one_task_never_passes_for_its_array(site):
    array = {"array_job_id": number(1)}
    site.put(2, "FAILED", **array)
    site.put(1, **array)
    site.states = {"2_0": ("FAILED",), "1_1": ("PENDING",), "1_2": ("PENDING",)}
    site.start(mirror_requests_per_second=1)
    seen = set()
    site.kube.listeners.append(lambda *_: seen.update(site.shown().values()))
    await asyncio.sleep(10)
    assert (seen, site.shown("taskSummary")) == ({"PENDING"}, {1: "2 pending, 1 failed"})

    site.purge(2)
    site.states = {"1_1": ("PENDING",), "1_2": ("PENDING",)}
    await asyncio.sleep(10)
    assert site.shown("taskSummary") == {1: "2 pending, 1 failed"}


@pytest.mark.parametrize("seed", [*range(5), 12])
def test_it_converges_after_faults_edits_and_restarts(capsys, seed):
    async def scenario(site):
        rng, settings = random.Random(seed), {"mirror_max_jobs": 12, "mirror_ended_seconds": 5}
        site.network.faults = Faults(0.1, 0.1, 0, 0.05, 0.1)
        site.start(**settings)
        for _ in range(150):
            await asyncio.sleep(rng.uniform(0, 0.5))
            job_id, luck = rng.randint(1, 20), rng.random()
            known = site.kube.objects.get(("slurmjobs", str(job_id)))
            if luck < 0.02:
                site.start(**settings)
            elif luck < 0.1 and known:
                site.kube.put("slurmjobs", str(job_id), None)
            elif luck < 0.2 and known:
                site.kube.patch("slurmjobs", str(job_id), {"status": {"state": "EDITED"}})
            elif luck < 0.3 and job_id in site.jobs:
                site.purge(job_id)
            else:
                state = rng.choice(("PENDING", "RUNNING", "RUNNING", "FAILED"))
                site.put(job_id, state, ("alice", "bob")[job_id % 2])
        site.network.faults = Faults()
        await asyncio.sleep(100)
        site.writes.clear()
        await asyncio.sleep(70)

        live = {n: job["job_state"][0] for n, job in site.jobs.items() if "end_time" not in job}
        assert site.shown().items() <= live.items()
        assert (len(site.shown()), site.writes) == (min(12, len(live)), [])

    simulated(scenario)(capsys, seed)
