"""Pools on the simulated cluster: packing, growth, idle jobs, time limits and faults."""

import random
from collections import Counter

import pytest

from bridge.reconcile.groups.executor import Executor
from tests.sim import scenarios, world
from tests.sim.guarantees import condition, job_meta, needs, pool_of_job
from tests.sim.kube import refuse
from tests.sim.pool_steps import LARGE, ONE_NODE, booked, job_id, numbered, small
from tests.sim.scripted import play


@pytest.mark.parametrize("at_once", [1, 7, 81])
def test_eighty_pods_fill_a_node_with_few_jobs_and_the_next_says_why(at_once):
    async def steps(sim):
        names = numbered(81)
        for at in range(0, 81, at_once):
            small(sim, *names[at : at + at_once])
            await sim.wait(1)
        await sim.wait(10)
        assert [name for name in names if not sim.node_of(name)] == ["p80"]
        assert len(sim.slurm.history) <= 12
        (queued,) = sim.jobs("PENDING")
        assert sim.message_of("p80").startswith(
            f"No job of the pool web has room for the pod. Slurm job {queued.id} is queued"
        )

        sim.world.delete("p3")
        await sim.wait(10)
        assert sim.node_of("p80") == "n1"
        await sim.wait(12)
        assert sim.jobs("PENDING") == []

    play(steps, site=ONE_NODE)


def test_a_pod_in_a_warm_pool_waits_for_no_call_to_slurm(monkeypatch):
    async def steps(sim):
        small(sim, "first")
        await sim.wait(100)
        monkeypatch.setattr(Executor, "_read_job", None)
        for name in numbered(9):
            small(sim, name)
            await sim.wait(1)
            assert job_id(sim, name) == job_id(sim, "first")
        assert sim.calls["submit"] == 1

    play(steps, site=ONE_NODE)


def test_pods_share_a_job_only_if_their_namespace_pool_and_options_agree():
    async def steps(sim):
        small(sim, "a", "b")
        small(sim, "capitals", pool=" WEB ")
        small(sim, "pool", pool="other")
        small(sim, "namespace", namespace="other")
        small(sim, "account", account="x")
        small(sim, "qos", qos="x")
        small(sim, "alone", pool="none")
        await sim.wait(10)
        assert job_id(sim, "a") == job_id(sim, "b") == job_id(sim, "capitals")
        others = ("a", "pool", "namespace", "account", "qos", "alone")
        assert len({job_id(sim, name) for name in others if sim.node_of(name)}) == 6
        assert sim.slurm.jobs[job_id(sim, "account")].spec["account"] == "x"
        assert not pool_of_job(sim.slurm.jobs[job_id(sim, "alone")])

    play(steps)


def test_new_pods_go_to_the_fullest_job_and_an_empty_one_is_released():
    async def steps(sim):
        for name in numbered(4):
            small(sim, name, cpus="500m")
            await sim.wait(1)
        small(sim, "few", cpus="200m")
        await sim.wait(2)
        sim.world.delete("p2")
        await sim.wait(10)
        small(sim, "new", cpus="200m")
        await sim.wait(2)
        assert job_id(sim, "new") == job_id(sim, "p3") != job_id(sim, "few")

        emptied = sim.slurm.jobs[job_id(sim, "few")]
        sim.world.delete("few")
        await sim.wait(28)
        assert emptied.state == "RUNNING"
        await sim.wait(14)
        assert emptied.state == "CANCELLED"

    play(steps)


def test_an_empty_job_is_released_soon_when_another_waits_for_its_node():
    async def steps(sim):
        small(sim, "p", runs_for=2)
        await sim.wait(8)
        native = sim.slurm.submit({"cpus_per_task": 8})
        await sim.wait(9)
        assert native.state == "RUNNING"

    play(steps, site=ONE_NODE)


def test_an_old_job_takes_no_new_pods_and_goes_with_its_last(monkeypatch):
    monkeypatch.setattr(
        world, "SETTINGS", world.SETTINGS.model_copy(update={"pool_max_age_seconds": 40})
    )

    async def steps(sim):
        small(sim, "first")
        await sim.wait(5)
        old = sim.slurm.jobs[job_id(sim, "first")]
        await sim.wait(40)
        small(sim, "late")
        await sim.wait(5)
        assert sim.node_of("late")
        assert job_id(sim, "late") != old.id
        sim.world.delete("first")
        await sim.wait(10)
        assert old.state == "CANCELLED"

    play(steps)


def test_a_pod_with_a_time_limit_needs_that_much_of_its_job_and_is_held_to_it():
    async def steps(sim):
        small(sim, "first", timelimit="20")
        await sim.wait(5)
        job = sim.slurm.jobs[job_id(sim, "first")]
        assert job.limit == 40
        small(sim, "short", timelimit="1")
        small(sim, "long", timelimit="45")
        await sim.wait(5)
        small(sim, "unlimited")
        await sim.wait(45)
        assert job_id(sim, "short") == job.id
        assert len({job_id(sim, name) for name in ("first", "long", "unlimited")}) == 3
        assert sim.slurm.jobs[job_id(sim, "long")].limit >= 45
        assert sim.slurm.jobs[job_id(sim, "unlimited")].limit is None

        await sim.wait(25)
        assert ("pods", "short") not in sim.kube.objects
        assert any("SlurmJobTimeout" in line and "/short/" in line for line in sim.world.log)
        assert job.state == "RUNNING"
        assert "deletionTimestamp" not in sim.kube.objects["pods", "first"]["metadata"]

    play(steps)


@pytest.mark.parametrize("crash", [False, True])
def test_a_pod_that_is_deleted_by_force_keeps_its_room_until_it_must_have_stopped(crash):
    async def steps(sim):
        small(sim, "a", "b", cpus="4")
        await sim.wait(5)
        small(sim, "next", cpus="4")
        await sim.wait(5)
        if crash:
            sim.world.crash()
        sim.world.delete("a", force=True)
        await sim.wait(8)
        assert not sim.node_of("next")
        await sim.wait(30)
        assert sim.node_of("next")
        assert job_id(sim, "next") == job_id(sim, "b")

    play(steps, site=ONE_NODE)


def test_a_cancel_ends_the_pods_of_that_job_and_no_others():
    async def steps(sim):
        small(sim, "a", "b", cpus="500m")
        await sim.wait(3)
        small(sim, "c", cpus="500m")
        await sim.wait(3)
        sim.world.scancel("a")
        await sim.wait(15)
        assert [each["metadata"]["name"] for each in sim.kube.all("pods")] == ["c"]
        assert sum("SlurmJobCancelled" in line and "/status" in line for line in sim.world.log) == 2

    play(steps)


def test_a_lost_job_is_replaced_by_one_of_its_pods_size():
    async def steps(sim):
        small(sim, *numbered(25))
        await sim.wait(5)
        scenarios.wipe(sim.world)
        await sim.wait(40)
        jobs = {sim.world.guarantees.job_of(pod) for pod in sim.kube.all("pods")}
        assert len(sim.world.containers) == 25
        assert {job.state for job in jobs} == {"RUNNING"}
        assert booked(sim) == 3

    play(steps, site=ONE_NODE)


def has_a_running_job(sim, name):
    job = sim.world.guarantees.job_of(sim.kube.objects["pods", name])
    return bool(job) and job.state == "RUNNING"


@pytest.mark.parametrize("last", ["pool", "pod"])
def test_new_jobs_leave_room_for_the_one_that_replaces_a_lost_job(last):
    """All the pods fit the node, but a pool's job holds more than its pods take."""

    async def steps(sim):
        sim.pod("old", 6)
        await sim.wait(5)
        sim.refuse = lambda job: 2002 * ("pod/ns/old/" in job["admin_comment"])
        scenarios.wipe(sim.world)
        (native,) = sim.slurm.jobs.values()
        sim.slurm.end(native, "COMPLETED")
        await sim.wait(3)
        if last == "pool":
            sim.pod("new", 1)
            await sim.wait(2)
        for name in "ab":
            small(sim, name, pool=name)
            await sim.wait(2)
        if last == "pod":
            sim.pod("new", 1)
            await sim.wait(2)
        sim.refuse = lambda _: None
        await sim.wait(90)

        assert has_a_running_job(sim, "old")
        assert sum(bool(sim.node_of(name)) for name in ("a", "b", "new")) == 2

    play(steps, site=ONE_NODE)


def test_other_pods_are_bound_beside_many_pooled_ones():
    async def steps(sim):
        small(sim, *numbered(40))
        await sim.wait(5)
        sim.pod("large", 4)
        await sim.wait(5)
        assert sim.node_of("large") == "n1"
        assert sim.jobs("CANCELLED", "PENDING") == []

    play(steps, site=ONE_NODE)


def test_a_pool_takes_the_room_that_is_free_though_it_wants_more():
    async def steps(sim):
        sim.slurm.submit({"cpus_per_task": 5})
        await sim.wait(15)
        small(sim, *numbered(170))
        await sim.wait(10)
        assert len(sim.world.containers) == 30
        assert [job.spec["cpus_per_task"] for job in sim.jobs("PENDING")] == [1, 4, 8]
        assert all(sim.message_of(name) for name in numbered(170) if not sim.node_of(name))

    play(steps, site=ONE_NODE)


def test_a_small_pod_does_not_wait_behind_large_ones_of_its_pool():
    async def steps(sim):
        sim.slurm.submit({"cpus_per_task": 7})
        await sim.wait(15)
        small(sim, "large-1", "large-2", cpus="2500m")
        await sim.wait(3)
        small(sim, "p")
        await sim.wait(40)
        assert [*map(sim.node_of, ("large-1", "large-2", "p"))] == [None, None, "n1"]

    play(steps, site=ONE_NODE)


def test_a_queued_job_that_is_too_large_gives_way_to_one_that_fits():
    async def steps(sim):
        natives = [sim.slurm.submit({"cpus_per_task": cpus}) for cpus in (5, 3)]
        await sim.wait(15)
        small(sim, *numbered(170))
        await sim.wait(10)
        sim.slurm.end(natives[1], "COMPLETED")
        await sim.wait(28)
        assert len(sim.world.containers) == 30

    play(steps, site=ONE_NODE)


def test_a_limit_on_the_size_of_a_job_makes_the_jobs_smaller():
    async def steps(sim):
        sim.refuse = lambda job: 2050 if job["cpus_per_task"] > 2 else None
        small(sim, *numbered(80))
        await sim.wait(30)
        assert len(sim.world.containers) == 80

    play(steps, site=ONE_NODE)


def test_a_limit_on_time_makes_a_job_ask_for_just_its_pods_time():
    async def steps(sim):
        sim.refuse = lambda job: 2051 if job["time_limit"]["number"] > 30 else None
        small(sim, "p", timelimit="30")
        await sim.wait(10)
        assert sim.slurm.jobs[job_id(sim, "p")].limit == 30

    play(steps)


def test_a_refusal_is_shown_and_rarely_tried_again():
    async def steps(sim):
        sim.refuse = lambda job: 2045 if job.get("account") else None
        small(sim, *numbered(30), account="wrong")
        small(sim, "good")
        await sim.wait(300)
        assert sim.node_of("good")
        assert "Slurm refused the job: Error 2045" in sim.message_of("p29")
        assert sim.calls["submit"] < 12

    play(steps)


def test_a_node_at_max_pods_gets_no_more_jobs():
    async def steps(sim):
        sim.kube.patch("nodes", "n1", {"status": {"allocatable": {"pods": "12"}}})
        await sim.wait(1)
        small(sim, *numbered(40))
        await sim.wait(200)
        assert (len(sim.world.containers), booked(sim)) == (12, 2)
        assert len(sim.slurm.history) <= 3
        assert "maxPods" in sim.message_of("p39")

    play(steps, site=ONE_NODE)


def test_a_namespace_opts_its_pods_in_and_a_pod_can_opt_out():
    async def steps(sim):
        annotations = {"slurm-bridge/pool": "a b"}
        sim.kube.create("namespaces", {"metadata": {"name": "ns", "annotations": annotations}})
        await sim.wait(1)
        sim.pod("a", "100m")
        await sim.wait(3)
        assert "slurm-bridge/pool of the Namespace ns is 'a b'" in sim.message_of("a")

        sim.world.guarantees.namespace_pools["ns"] = "web"
        sim.kube.patch(
            "namespaces", "ns", {"metadata": {"annotations": {"slurm-bridge/pool": "web"}}}
        )
        small(sim, "b")
        small(sim, "out", pool="none")
        await sim.wait(5)
        assert job_id(sim, "a") == job_id(sim, "b") != job_id(sim, "out")

    play(steps)


def test_a_steady_load_of_short_pods_takes_few_records_and_leaves_little_idle():
    async def steps(sim):
        rng, ratios = random.Random(0), []  # not the network's, or any new call changes the load
        for second in range(70):
            for name in numbered(6, f"s{second}-"):
                small(
                    sim,
                    name,
                    cpus=rng.choice(("100m", "250m", "500m")),
                    runs_for=rng.uniform(10, 20),
                )
            await sim.wait(1)
            if second >= 30:
                ratios.append(booked(sim) / sum(needs(p)[0] for p in sim.world.containers.values()))
        assert sum(ratios) / len(ratios) < 1.25
        assert len(sim.slurm.history) < 40
        await sim.wait(70)
        assert sim.jobs("RUNNING", "PENDING") == []

    play(steps, site=LARGE)


def test_a_pod_whose_binds_are_refused_stops_no_other_and_slows_down():
    async def steps(sim):
        bind, tries = sim.kube.bind, Counter()

        def guarded(name, *rest, **more):
            tries[name] += 1
            if name == "bad":
                raise refuse(403, "no")
            return bind(name, *rest, **more)

        sim.kube.bind = guarded
        small(sim, "bad", "good")
        await sim.wait(500)
        assert sim.node_of("good")
        assert tries["bad"] == 25
        assert (
            condition(sim.kube.objects["pods", "bad"], "PodScheduled")["reason"] == "InvalidRequest"
        )
        assert [job_meta(job)["terms"]["cpus"] for job in sim.jobs("RUNNING")] == [1]

    play(steps, site=ONE_NODE)
