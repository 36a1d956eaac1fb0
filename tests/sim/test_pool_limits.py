"""What holds up one pod of a pool, or one size of job, does not hold up the rest."""

import pytest

from tests.sim.pool_steps import ONE_NODE, numbered, small
from tests.sim.scripted import play
from tests.sim.slurmctld import Shape
from tests.sim.world import Site

POLICY = 2050
TWO_NODES = Site({"n1": Shape(8, 16000), "n2": Shape(8, 16000)}, {})


def with_memory(sim, name, mib):
    sim.pod(name, "100m", requests={"memory": f"{mib}Mi"}, job={"pool": "web"})


def test_a_pod_that_is_over_a_limit_stops_no_other():
    async def steps(sim):
        sim.refuse = lambda job: POLICY if job["cpus_per_task"] > 2 else None
        small(sim, "big", cpus="4")
        await sim.wait(2)
        small(sim, "p")
        await sim.wait(10)
        assert sim.node_of("p")
        assert "Slurm refused the job" in sim.message_of("big")

    play(steps, site=ONE_NODE)


def test_a_refusal_is_not_repeated_at_once_for_a_pod_that_is_second_in_line():
    async def steps(sim):
        sim.slurm.submit({"cpus_per_task": 1, "memory_per_node": {"number": 10000}})
        await sim.wait(15)
        sim.refuse = lambda job: POLICY if job["cpus_per_task"] > 2 else None
        with_memory(sim, "first", 8192)
        small(sim, "big", cpus="4")
        await sim.wait(60)
        assert sim.calls["submit"] < 15
        assert "is queued" in sim.message_of("first")

    play(steps, site=ONE_NODE)


@pytest.mark.parametrize(("pods", "each", "limit"), [(6, 1024, 4096), (1, 6, 512)])
def test_a_limit_on_memory_makes_the_jobs_smaller(pods, each, limit):
    async def steps(sim):
        sim.refuse = lambda job: POLICY if job["memory_per_node"]["number"] > limit else None
        for name in numbered(pods):
            with_memory(sim, name, each)
        await sim.wait(20)
        assert len(sim.world.containers) == pods

    play(steps, site=ONE_NODE)


def test_a_limit_on_the_number_of_jobs_does_not_make_them_small():
    async def steps(sim):
        sim.refuse = lambda _: POLICY if len(sim.jobs("RUNNING", "PENDING")) >= 2 else None
        for name in ("a", "b"):
            sim.world.pod(name, runs_for=25)
        await sim.wait(3)
        small(sim, *numbered(40), cpus="500m")
        await sim.wait(100)
        assert len(sim.world.containers) > 16

    play(steps, site=TWO_NODES)


@pytest.mark.parametrize("option", ["constraints", "reservation"])
def test_an_idle_node_that_the_pool_may_not_use_does_not_size_its_jobs(option):
    async def steps(sim):
        place = sim.slurm._place

        def confined(job, reserved=(), *rest, **more):
            return place(job, {*reserved, *["n1"] * (option in job.spec)}, *rest, **more)

        sim.slurm._place = confined
        sim.slurm.node_fields["n2"]["features"] = ["fast"]
        sim.slurm.submit({"cpus_per_task": 6, "required_nodes": ["n2"]})
        await sim.wait(70)
        small(sim, *numbered(4), cpus="1", **{option: "fast"})
        await sim.wait(200)
        assert len(sim.world.containers) == 2
        assert sim.calls["submit"] < 8

    play(steps, site=TWO_NODES)


def test_a_pod_with_a_spread_rule_does_not_wait_behind_another_kind():
    def spread(name, cpus):
        rule = {"maxSkew": 1, "topologyKey": "name", "whenUnsatisfiable": "ScheduleAnyway"}
        rule["labelSelector"] = {"matchLabels": {"app": name}}
        spec = {"topologySpreadConstraints": [rule]}
        return {"cpus": cpus, "spec": spec, "labels": {"app": name}}

    async def steps(sim):
        sim.slurm.submit({"cpus_per_task": 6})
        await sim.wait(15)
        small(sim, "big", **spread("big", "4"))
        await sim.wait(3)
        small(sim, "p", **spread("p", "100m"))
        await sim.wait(60)
        assert (sim.node_of("big"), sim.node_of("p")) == (None, "n1")

    play(steps, site=ONE_NODE)


def test_a_new_pod_does_not_take_the_job_that_is_queued_for_another():
    async def steps(sim):
        await sim.fill("n2")
        small(sim, "picky", cpus="1", spec={"nodeSelector": {"name": "n2"}})
        await sim.wait(5)
        sim.slurm.submit({"cpus_per_task": 4, "required_nodes": ["n2"]})
        await sim.wait(5)
        small(sim, "any")
        await sim.wait(40)
        sim.world.delete("n2")
        await sim.wait(20)
        assert (sim.node_of("any"), sim.node_of("picky")) == ("n1", "n2")

    play(steps)


def test_a_backlog_of_two_pools_is_not_held_up_by_max_pods():
    async def steps(sim):
        for node in sim.slurm.nodes:
            sim.kube.patch("nodes", node, {"status": {"allocatable": {"pods": "20"}}})
        await sim.wait(1)
        small(sim, *numbered(60, "a"), pool="a")
        small(sim, *numbered(60, "b"), pool="b")
        await sim.wait(5)
        assert len(sim.world.containers) == 120
        assert len(sim.slurm.history) <= 12

    play(steps, site=Site({f"n{number}": Shape(16, 64000) for number in range(6)}, {}))
