"""Cases in which a gang's healthy members must not be deleted for a restart."""

import pytest

from tests.sim import world as world_module
from tests.sim.gang_guarantees import INDEX
from tests.sim.gang_scenarios import FOUR_NODES, Controller, create, drain
from tests.sim.kube import refuse
from tests.sim.scripted import play


def restarted(script):
    return sum("DELETE /api" in line for line in script.world.log)


async def running_gang(script, **options):
    script.world.rng.choice = max  # each pod takes its whole grace period
    controller = Controller(script.world, **options)
    await script.wait(10)
    assert controller.nodes[:3] == ["n1", "n2", "n3"]
    return controller


def test_two_brief_faults_of_a_node_do_not_add_up():
    async def steps(script):
        controller = await running_gang(script)
        script.kube.patch("pods", "s-1-2", {"spec": {"terminationGracePeriodSeconds": 25}})
        script.world.delete("s-1-2")
        for seconds in (16, 30):
            script.ready("n2", on=False)
            await script.wait(3)
            script.ready("n2", on=True)
            await script.wait(seconds)
        assert (restarted(script), controller.nodes) == (0, ["n1", "n2", "n3"])

    play(steps, site=FOUR_NODES)


def test_a_replacement_that_has_a_place_counts_towards_the_minimum():
    async def steps(script):
        controller = await running_gang(script, count=4, size=3)
        drain(script.world, "n2")
        script.world.delete("s-2-3")
        await script.wait(40)
        assert (restarted(script), {*controller.nodes}) == (0, {"n1", "n3", "n4", None})

    play(steps, site=FOUR_NODES)


def replace_with(script, controller, cpus):
    """As a StatefulSet does after its template has changed."""

    def changed(index):
        labels = {INDEX: str(index)}
        create(script.world, f"changed-{index}", cpus, labels=labels, **controller._options)

    controller._add = changed
    script.world.delete("s-1-2")


def test_a_changed_pod_that_fits_no_node_takes_no_others_with_it():
    async def steps(script):
        replace_with(script, await running_gang(script), 400)
        await script.wait(40)
        assert restarted(script) == 0
        assert "400" in script.message_of("changed-1")

    play(steps, site=FOUR_NODES)


def test_but_one_that_has_only_outgrown_its_place_does():
    async def steps(script):
        replace_with(script, await running_gang(script), 3)
        await script.wait(45)
        assert (restarted(script), bool(script.node_of("changed-1"))) == (2, True)

    play(steps, site=FOUR_NODES)


def test_a_bind_that_the_api_server_refuses_is_no_cause():
    async def steps(script):
        await running_gang(script)
        handle = script.kube.handle

        def refusing(method, path, *rest):
            if "/binding" in path:
                raise refuse(403, "denied by a policy")
            return handle(method, path, *rest)

        script.kube.handle = refusing
        script.world.delete("s-1-2")
        await script.wait(45)
        assert restarted(script) == 0

    play(steps, site=FOUR_NODES)


@pytest.mark.parametrize("other_node", ["free", "full", "cordoned"])
def test_an_upgrade_restarts_no_gang_that_had_lost_a_member(monkeypatch, other_node):
    """The earlier release sent each such replacement alone, to run, to queue or to wait."""
    later = world_module.SETTINGS
    monkeypatch.setattr(world_module, "SETTINGS", later.model_copy(update={"restart_gangs": False}))

    async def steps(script):
        controller = await running_gang(script)
        if other_node == "full":
            await script.fill("n4")
        script.world.cordon("n4", on=other_node == "cordoned")
        drain(script.world, "n2")
        await script.wait(20)
        assert bool(controller.nodes[1]) == (other_node == "free")
        monkeypatch.setattr(world_module, "SETTINGS", later)
        script.world.crash()
        await script.wait(70)
        assert restarted(script) == 0

    play(steps, site=FOUR_NODES)
