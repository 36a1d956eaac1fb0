"""Gangs that release nodes while their other members run on."""

import pytest

from bridge.model.errors import NotSentError, OutcomeUnknownError
from bridge.model.resources import Size
from bridge.reconcile.groups.gangs import shrink
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.nodes import node_mapping
from tests.sim import scenarios
from tests.sim import world as world_module
from tests.sim.guarantees import job_meta
from tests.sim.scripted import play
from tests.sim.shrink_scenarios import (
    an_owner_scales_down,
    declare_size,
    gang,
    members_finish,
    prepare_nodes,
)
from tests.sim.slurm import error
from tests.sim.slurmctld import Shape
from tests.sim.world import Site, simulate

ALL = ["n1", "n2", "n3"]
on_both_kinds = pytest.mark.parametrize("registered", [[], ALL], ids=["hybrid", "external"])


def nodes_of(world, pod):
    return [*world.guarantees.job_of(world.kube.objects["pods", pod]).cpus]


def placement(world):
    return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in world.containers.values()}


def writes(world, text):
    return sum(text in line for line in world.log)


def intercept(world, text, handler):
    """`handler` serves each write whose body has this text. It is given the call, to make."""
    handle = world.slurm.handle

    def serve(method, path, body, *user):
        def call():
            return handle(method, path, body, *user)

        return handler(call) if text in str(body) else call()

    world.slurm.handle = serve


def test_the_nodes_of_finished_members_go_to_waiting_pods():
    world = simulate(members_finish, progress=True)
    assert (sorted(placement(world).values()), nodes_of(world, "g-2")) == (ALL, ["n3"])
    assert writes(world, "SlurmJobShrunk") == 4  # for each node, its member and the first that runs
    assert (writes(world, '"required_nodes"'), writes(world, '"DOWN"')) == (1, 1)


def test_a_scale_down_frees_a_node_only_once_no_replacement_is_owed():
    world = simulate(an_owner_scales_down)
    assert placement(world).keys() == {"g-1", "g-new", "a"}
    assert nodes_of(world, "g-new") == nodes_of(world, "g-1") == ["n1", "n2"]


def failed_member(world, registered=()):
    prepare_nodes(world, registered)
    gang(world, "g", None, None, 5)
    world.later(8, world.delete, "g-0")


@on_both_kinds
def test_a_lost_members_node_is_kept_while_a_finished_ones_goes(registered):
    assert nodes_of(simulate(lambda w: failed_member(w, registered)), "g-1") == ["n1", "n2"]


def slow_to_stop(world, *, force=True):
    prepare_nodes(world)
    create = world.kube.create

    def with_long_grace(kind, item):
        item.get("spec", {})["terminationGracePeriodSeconds"] = 50
        return create(kind, item)

    world.kube.create, world.rng.choice = with_long_grace, max
    gang(world, "g", None, None, None)
    world.later(8, declare_size, world, "g", 2)
    world.later(9, lambda: world.delete("g-2", force=force))


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("unseen", [False, True])
def test_a_node_is_kept_until_its_member_has_stopped(force, unseen):
    def scenario(world):
        slow_to_stop(world, force=force)
        world.later(7, world.crash if unseen else world.note, 3)

    assert nodes_of(simulate(scenario), "g-0") == ["n1", "n2"]


def shared_node(world):
    prepare_nodes(world, ALL)
    gang(world, "g", 5, None, None, cpus=3)
    world.later(6, world.pod, "beside", 1)


def test_an_external_node_that_is_shared_stays_until_the_other_job_has_gone():
    world = simulate(shared_node)
    assert (nodes_of(world, "g-1"), nodes_of(world, "beside")) == (ALL, ["n1"])
    assert writes(world, '"DRAIN"') == 0

    def scenario(world):
        shared_node(world)
        world.later(50, world.delete, "beside")

    assert nodes_of(simulate(scenario), "g-1") == ["n2", "n3"]


def job_just_before_the_drain(world):
    def start_a_job_first(call):
        if not world.slurm.running_on("n1")[1:]:
            assert world.slurm._start(world.slurm.submit({"cpus_per_task": 1}))
        return call()

    prepare_nodes(world, ALL)
    gang(world, "g", 5, None, None, cpus=3)
    intercept(world, "'DRAIN'", start_a_job_first)


def test_a_job_that_starts_just_before_the_drain_is_not_harmed():
    world = simulate(job_just_before_the_drain)
    assert (len(world.slurm.running_on("n1")), writes(world, '"DOWN"')) == (2, 0)


def test_an_external_node_that_is_not_ours_or_is_drained_by_an_admin_stays():
    def anothers(world):
        gang(world, "g", 5, None, None)

    def drained(world):
        prepare_nodes(world, ALL)
        anothers(world)
        world.later(15, world.slurm.drains.update, {"n1": "repair"})

    for scenario in (anothers, drained):
        world = simulate(scenario)
        assert (nodes_of(world, "g-1"), writes(world, "/node/n1")) == (ALL, 0)


@pytest.mark.parametrize("write", ["required_nodes", "'DRAIN'", "'DOWN'", "'RESUME'"])
@pytest.mark.parametrize("arrives", [False, True])
def test_a_write_of_unknown_outcome_only_delays_the_shrink(write, arrives):
    faults = [OutcomeUnknownError("lost")]

    def lose_once(call):
        reply = call() if arrives or not faults else None
        if faults:
            raise faults.pop()
        return reply

    def scenario(world):
        members_finish(world)
        intercept(world, write, lose_once)

    assert (placement(simulate(scenario)).keys(), faults) == ({"g-2", "a", "b"}, [])


def test_a_node_whose_shrink_may_yet_arrive_takes_no_new_member():
    def scenario(world):
        def delay(call):
            world.later(5, call)
            world.later(1, lambda: world.pod("g-new", 4, gang=("g", 3)))
            raise OutcomeUnknownError("slow")

        prepare_nodes(world)
        gang(world, "g", None, None, None)
        world.later(8, declare_size, world, "g", 2)
        world.later(9, world.delete, "g-2")
        intercept(world, "required_nodes", delay)

    world = simulate(scenario)
    assert (nodes_of(world, "g-0"), nodes_of(world, "g-new")) == (["n1", "n2"], ["n3"])


def scales_down_and_up(world, registered, write, handler):
    """`handler` serves the shrink's write. A new member arrives just after that."""

    def serve(call):
        world.later(1, lambda: world.pod("g-new", 4, gang=("g", 3)))
        return handler(call)

    prepare_nodes(world, registered)
    gang(world, "g", None, None, None)
    world.later(8, declare_size, world, "g", 2)
    world.later(9, world.delete, "g-2")
    intercept(world, write, serve)


def refuse(_):
    return error(500, 2036)


def do_not_send(_):
    raise NotSentError("no connection")


@pytest.mark.parametrize("handler", [refuse, do_not_send])
@pytest.mark.parametrize(("registered", "write"), [([], "required_nodes"), (ALL, "'DRAIN'")])
def test_a_node_whose_shrink_surely_failed_takes_a_new_member(registered, write, handler):
    world = simulate(lambda world: scales_down_and_up(world, registered, write, handler))
    assert (placement(world).get("g-new"), nodes_of(world, "g-0")) == ("n3", ALL)
    assert nodes_of(world, "g-new") == ALL


@pytest.mark.parametrize(("registered", "write"), [([], "required_nodes"), (ALL, "'DOWN'")])
def test_a_shrink_that_cannot_be_read_back_keeps_new_members_off_the_node(registered, write):
    def scenario(world):
        def then_lose_contact(call):
            reply, serving = call(), world.slurm.handle
            world.slurm.handle = lambda *_: do_not_send(None)
            world.later(0.5, setattr, world.slurm, "handle", serving)
            return reply

        scales_down_and_up(world, registered, write, then_lose_contact)

    world = simulate(scenario)
    assert (nodes_of(world, "g-0"), nodes_of(world, "g-new")) == (["n1", "n2"], ["n3"])


def test_a_refusal_is_reported_and_not_repeated():
    def scenario(world):
        prepare_nodes(world)
        gang(world, "g", 5, None, None)
        intercept(world, "required_nodes", lambda _: error(500, 2036))

    world = simulate(scenario)
    assert (writes(world, '"required_nodes"'), writes(world, "SlurmJobNotShrunk")) == (1, 2)


def test_the_setting_turns_it_off(monkeypatch):
    settings = world_module.SETTINGS.model_copy(update={"shrink_gangs": False})
    monkeypatch.setattr(world_module, "SETTINGS", settings)
    world = simulate(members_finish)
    assert nodes_of(world, "g-2") == ALL
    assert not any("kill_on_node_fail" in job.spec for job in world.slurm.history)


@on_both_kinds
def test_a_job_that_is_lost_after_a_shrink_is_recovered_on_the_nodes_that_were_left(registered):
    def scenario(world):
        prepare_nodes(world, registered)
        gang(world, "g", 5, None, None)
        world.later(45, scenarios.wipe, world)

    world = simulate(scenario)
    assert placement(world) == {"g-1": "n2", "g-2": "n3"}
    (job,) = world.slurm.running_on("n2")
    assert ([*job.cpus], "rescues" in job_meta(job)["terms"]) == (["n2", "n3"], True)


def test_a_gang_that_loses_a_members_node_stops_and_keeps_the_others_until_then():
    async def steps(script):
        world = script.world
        prepare_nodes(world, ALL)
        await script.wait(12)
        gang(world, "g", None, None, None)
        await script.wait(5)
        (job,) = script.jobs("RUNNING")
        world.guarantees.cancelled.add(job.sluid)  # so its pods may be deleted
        script.slurm.set_down("n2")
        assert job.state == "RUNNING"
        await script.wait(7)
        assert writes(world, '"reason": "SlurmJobNodeFail"') >= 3
        await script.wait(10)
        assert (world.containers, script.slurm.history, job.state) == ({}, [job], "CANCELLED")

    play(steps)


@pytest.mark.parametrize(("state", "kept"), [("PLANNED", ALL[1:]), ("RESERVED", ALL)])
def test_a_node_that_backfill_has_planned_goes_and_a_reserved_one_stays(state, kept):
    async def steps(script):
        prepare_nodes(script.world, ALL)
        script.states["n1"] = [state]
        await script.wait(12)
        gang(script.world, "g", 5, None, None)
        await script.wait(40)
        assert nodes_of(script.world, "g-1") == kept

    play(steps)


GPUS = Site(dict.fromkeys(ALL, Shape(4, gpus=2)), {})


def uneven_gpus(world, lifetimes=(5, 5, None, None, None)):
    prepare_nodes(world)
    gang(world, "g", *lifetimes, cpus=2, gpus=1, exclusive="false")


def test_a_node_stays_while_a_later_one_has_other_gpus():
    assert nodes_of(simulate(uneven_gpus, site=GPUS), "g-2") == ALL
    world = simulate(lambda world: uneven_gpus(world, (5, 5, None, None, 30)), site=GPUS)
    assert nodes_of(world, "g-2") == ["n2"]


def _every_node(job, **_):
    return [share.name for share in job.job_resources.nodes.allocation]


@pytest.mark.parametrize(
    ("guarantee", "scenario", "where", "name", "broken"),
    [
        ("under a running or stopping", slow_to_stop, shrink, "await_deleted", lambda *_: []),
        ("A replacement is owed", failed_member, shrink, "lacks_members", lambda *_: False),
        ("miscount the job's GPUs", uneven_gpus, job_mapping, "removable_nodes", _every_node),
        ("kills a job", job_just_before_the_drain, node_mapping, "used", lambda _: Size()),
    ],
)
def test_a_guarantee_that_is_broken_on_purpose_is_caught(
    monkeypatch, guarantee, scenario, where, name, broken
):
    monkeypatch.setattr(where, name, broken)
    with pytest.raises(AssertionError, match=guarantee):
        simulate(scenario, site=GPUS if scenario is uneven_gpus else None)
