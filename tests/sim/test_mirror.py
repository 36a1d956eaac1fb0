"""The mirror's budgets, timers and faults, on the virtual clock. No pod is scheduled here."""

import asyncio
import random

import pytest

from bridge.model.errors import UnreadableError
from bridge.reconcile.mirror.removal import remove_stale_objects
from tests.sim.mirror_site import busiest_second, number, simulated
from tests.sim.network import FakeApi, Faults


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
async def test_at_rest_it_reads_no_job_and_writes_nothing(site):
    for job_id in range(1, 81):
        site.put(job_id)
    site.start()
    await asyncio.sleep(20)
    site.reads.clear()
    site.lists.clear()
    site.writes.clear()
    await asyncio.sleep(20)
    assert site.reads == site.lists == site.writes == []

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
    site.lists.clear()
    await asyncio.sleep(60)
    assert site.reads == site.lists == site.writes == []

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
    assert len(site.writes) < 30  # three a round, and the rounds slow to one a minute

    site.kube.full = ()
    await asyncio.sleep(70)
    assert len(site.shown()) == 101


@simulated
async def test_a_full_quota_leaves_the_objects_that_exist_current(site):
    site.put(9)
    site.start()
    await asyncio.sleep(5)
    site.kube.full = ("a",)
    for job_id in range(1, 9):
        site.put(job_id)
    await asyncio.sleep(100)
    site.put(9, "RUNNING")
    await asyncio.sleep(10)
    assert site.shown() == {9: "RUNNING"}


@pytest.mark.parametrize(("count", "seconds"), [(1, 10), (5, 70)])
def test_objects_that_are_refused_keep_out_no_other(capsys, count, seconds):
    async def scenario(site):
        site.kube.banned = [str(job_id) for job_id in range(1, count + 1)]
        for job_id in range(1, count + 1):
            site.put(job_id)
        site.start()
        await asyncio.sleep(100)
        site.put(9)
        await asyncio.sleep(seconds)
        assert site.shown() == {9: "PENDING"}

    simulated(scenario)(capsys)


@simulated
async def test_jobs_that_cannot_be_read_keep_out_no_other(site):
    for job_id in range(1, 41):
        site.put(job_id)
    site.odd = dict.fromkeys(range(1, 31), UnreadableError("cannot decode it"))
    site.start()
    await asyncio.sleep(10)
    assert len(site.shown()) == 10
    site.jobs[40]["name"] = "new"
    await asyncio.sleep(10)
    assert site.kube.objects["slurmjobs", "40"]["status"]["jobName"] == "new"

    site.odd = {}
    await asyncio.sleep(60)
    assert len(site.shown()) == 40


@simulated
async def test_an_empty_reply_or_list_deletes_nothing(site):
    site.put(1)
    site.start()
    await asyncio.sleep(5)
    site.states, site.odd = {}, {1: {"jobs": []}}
    await asyncio.sleep(30)
    assert (site.shown(), len(site.writes)) == ({1: "PENDING"}, 1)


@simulated
async def test_an_array_does_not_inherit_the_tasks_of_one_that_had_its_id(site):
    site.put(2, "FAILED", array_job_id=number(1), user_id=1)
    site.put(1, array_job_id=number(1), user_id=1)
    site.start()
    await asyncio.sleep(5)
    site.purge(2)
    site.put(1, "COMPLETED", "bob", array_job_id=number(1), user_id=2)
    await asyncio.sleep(10)
    assert (site.shown("namespace"), site.shown("taskSummary")) == ({1: "b-1"}, {1: "1 completed"})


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
async def test_with_the_mirror_off_its_objects_go(site):
    site.put(1)
    site.start()
    await asyncio.sleep(5)
    site.stop()
    metadata = {"name": "2", "namespace": "a", "labels": {"slurm-bridge/instance": "other"}}
    site.kube.create("slurmjobs", {"metadata": metadata, "status": {"state": "THEIRS"}})
    site.network.faults = Faults(1, 1, 0, 0, 0)
    api = FakeApi(site.kube, site.network)
    removal = asyncio.create_task(remove_stale_objects(api, "slurm-bridge"))
    await asyncio.sleep(100)
    assert len(site.shown()) == 2

    site.network.faults = Faults()
    await asyncio.wait_for(removal, 100)
    assert site.shown() == {2: "THEIRS"}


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
