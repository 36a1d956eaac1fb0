"""A gang whose member cannot take its place again, and a node that is taken out of service."""

import time
from functools import partial

import pytest

from tests.sim import world as world_module
from tests.sim.gang_guarantees import RANK
from tests.sim.gang_scenarios import (
    FOUR_NODES,
    SPREAD,
    Controller,
    a_drained_member,
    create,
    drain,
    random_drains,
    record_events,
)
from tests.sim.scenarios import ALL_FAULTS
from tests.sim.scripted import play
from tests.sim.shrink_scenarios import prepare_nodes
from tests.sim.two_clusters import TwoClusterWorld
from tests.sim.world import simulate

ASKED, REFUSED = ({**SPREAD, "slurm-bridge/restart-gang": each} for each in ("true", "false"))
IGNORE = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def run(scenario, *args, **options):
    return simulate(partial(scenario, **options), *args, site=FOUR_NODES)


def job_ids(world):
    return [world.guarantees.job_of(pod).id for pod in world.controller.pods]


def restarted(world):
    return sum("DELETE /api" in line for line in world.log)


def verdict(world, node):
    annotations = world.kube.objects["nodes", node]["metadata"]["annotations"]
    return annotations.get("slurm-bridge/safe-to-turn-off")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backoffLimit": 0, "podFailurePolicy": IGNORE},
        {"owned": False, "annotations": ASKED},
    ],
    ids=["by default", "a Job that ignores disruptions", "on request"],
)
def test_the_gang_restarts_whole_on_healthy_nodes(options):
    world = run(a_drained_member, **options)
    assert (world.controller.nodes, job_ids(world)) == (["n1", "n3", "n4"], [2, 2, 2])
    assert (restarted(world), verdict(world, "n2"), verdict(world, "n1")) == (2, "yes", None)


@pytest.mark.parametrize(
    "options",
    [
        {"owned": False},
        {"owned": {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"}},
        {"backoffLimit": 1},
        {"annotations": REFUSED},
    ],
    ids=["no controller", "one that may not replace them", "the Job would fail", "on request"],
)
def test_or_else_the_replacement_gets_a_node_and_a_job_of_its_own(options):
    world = run(a_drained_member, **options)
    assert (world.controller.nodes, job_ids(world)) == (["n1", "n4", "n3"], [1, 2, 1])
    assert (restarted(world), verdict(world, "n2")) == (0, "no: Slurm job 1 (ns/s) holds it")


@pytest.mark.parametrize("registered", [[], [*FOUR_NODES.nodes]], ids=["hybrid", "external"])
def test_a_job_that_can_shrink_then_releases_the_drained_node(registered):
    def scenario(world):
        prepare_nodes(world, registered)
        shared = {**REFUSED, "slurmjob.slinky.slurm.net/exclusive": "false"}
        a_drained_member(world, annotations=shared)

    world = run(scenario)
    assert (job_ids(world), verdict(world, "n2")) == ([1, 2, 1], "yes")
    assert [*world.slurm.drains] == ["n2"]


def test_the_old_job_is_released_as_soon_as_its_pods_have_stopped():
    async def steps(script):
        script.world.rng.choice = max  # each pod takes its whole grace period
        a_drained_member(script.world)
        await script.wait(12 + 1 + 15 + 8 + 6)
        assert job_ids(script.world) == [2, 2, 2]
        assert [job.id for job in script.jobs("RUNNING")] == [2]

    play(steps, site=FOUR_NODES)


def test_a_gang_restarts_in_another_cluster_if_its_own_is_now_too_small():
    world = simulate(a_drained_member, kind=TwoClusterWorld)
    assert (sorted(world.controller.nodes), verdict(world, "n2")) == (["w1", "w2", "w3"], "yes")


def test_the_successor_of_a_member_that_finished_causes_no_restart():
    async def steps(script):
        world, options = script.world, {"gang": ("g", 2), "annotations": ASKED}
        create(world, "g-0", **options)
        create(world, "g-1", runs_for=5, **options)
        await script.wait(15)
        drain(world, script.node_of("g-1"))
        create(world, "g-2", **options)
        await script.wait(30)
        assert (restarted(world), bool(script.node_of("g-2"))) == (0, True)

    play(steps)


def test_the_admin_can_turn_restarts_off(monkeypatch):
    settings = world_module.SETTINGS.model_copy(update={"restart_gangs": False})
    monkeypatch.setattr(world_module, "SETTINGS", settings)
    assert job_ids(run(a_drained_member)) == [1, 2, 1]


def test_a_gang_that_still_has_its_minimum_runs_on():
    world = run(a_drained_member, size=2)
    assert (restarted(world), len({*world.controller.nodes} - {"n2", None})) == (0, 3)


def test_a_node_that_comes_back_in_time_costs_no_restart():
    def briefly(world):
        a_drained_member(world)
        world.later(22, lambda: world.cordon("n2", on=False))

    world = run(briefly)
    assert (restarted(world), job_ids(world), verdict(world, "n2")) == (0, [1, 1, 1], None)


def test_a_member_that_does_not_stop_on_a_dead_node():
    async def steps(script):
        world = script.world
        controller = Controller(world)
        await script.wait(10)
        stop, controller._add, add = world._stop, lambda _: None, controller._add
        world._stop = lambda pod, phase: pod["spec"]["nodeName"] == "n2" or stop(pod, phase)
        drain(world, "n2")
        await script.wait(60)
        controller._add = add
        add(1)
        await script.wait(5)
        assert "cannot take its place on n2" in script.message_of("s-1-4")
        await script.wait(20)
        assert restarted(world) == 2

    play(steps, site=FOUR_NODES)


@pytest.mark.slow
def test_a_crash_after_any_write_of_a_restart_still_ends_in_one_job():
    clean = run(a_drained_member)
    first = next(at for at, line in enumerate(clean.log) if "a user deletes" in line)
    earlier = sum(line.split()[1].isupper() for line in clean.log[:first])
    for crash_after in range(earlier, clean.writes, 5):
        world = run(a_drained_member, 0, None, crash_after)
        assert len({*job_ids(world)}) == 1
        assert (sorted(world.controller.nodes), restarted(world)) == (["n1", "n3", "n4"], 2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [12, 16, 31, 47])
def test_random_drains(seed):
    world = run(random_drains, seed, ALL_FAULTS if seed % 2 else None)
    assert all(world.controller.nodes)


def test_late_members_without_an_index_take_the_lowest_free_ranks():
    async def steps(script):
        def ranks():
            pods = script.kube.all("pods")
            return sorted(int(pod["metadata"]["annotations"][RANK]) for pod in pods)

        script.world.gang("g", 2)
        await script.wait(10)
        for number in range(2, 8):
            create(script.world, f"g-{number}", gang=("g", 2))
        await script.wait(10)
        assert ranks() == [*range(8)]
        script.world.delete("g-4")
        script.world.crash()
        await script.wait(30)
        create(script.world, "g-new", gang=("g", 2))
        await script.wait(10)
        assert ranks() == [*range(8)]

    play(steps)


def test_pods_are_told_of_maintenance_ahead_and_reminded():
    async def steps(script):
        found = record_events(script.world, "NodeMaintenance")

        def events():
            return [(pod, message.split(":")[0].split(maxsplit=5)[5]) for pod, message in found]

        def reservation(flags, nodes, seconds):
            start = {"set": True, "number": int(time.time()) + seconds}
            return {"name": "r", "flags": flags, "node_list": nodes, "start_time": start}

        for name, node, limit in (("long", "n1", ""), ("short", "n1", "30"), ("other", "n3", "")):
            script.pod(name, nodeSelector={"name": node}, job={"timelimit": limit})
        await script.wait(5)
        script.slurm.reservations = [
            reservation(["MAINT"], "n[1-2]", 3680),
            reservation(["MAINT"], "n1", 90000),
            reservation(["MAINT"], "n[3", 100),
            reservation([], "n3", 100),
        ]
        await script.wait(45)
        assert events() == [("long", "begins within a day")]
        await script.wait(40)
        script.pod("new", nodeSelector={"name": "n2"})
        await script.wait(10)
        assert events()[1:] == [("long", "begins within an hour"), ("new", "begins within an hour")]

    play(steps)
