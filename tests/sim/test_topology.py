"""Gangs that ask for one rack, on nodes whose features say nothing of racks."""

from unittest import mock

import pytest

from tests.sim.domains import Domains

RACK = "example.com/rack"
NODES = ("a1", "b1", "c1", "a2", "b2", "c2")  # Slurm takes them in this order
RACKS = Domains(RACK, NODES)
on_racks, put_in = RACKS.play, RACKS.put_in


def member(script, gang, number, size=2, rule="required", cpus=4):
    create = script.kube.create

    def annotated(kind, pod):
        pod["metadata"]["annotations"][f"kueue.x-k8s.io/podset-{rule}-topology"] = RACK
        return create(kind, pod)

    with mock.patch.object(script.kube, "create", annotated):
        script.world.pod(f"{gang}-{number}", cpus, gang=(gang, size))


def gang(script, name, size=2, **options):
    for number in range(size):
        member(script, name, number, size, **options)


def nodes_of(script, name, size=2):
    return {script.node_of(f"{name}-{number}") for number in range(size)}


def jobs_of(script, name):
    return [job for job in script.slurm.history if job.spec.get("name") == f"ns/{name}"]


def rack_of(job):
    (rack,) = {node[0] for node in NODES if node not in job.spec["excluded_nodes"]}
    return rack


def test_a_burst_of_gangs_takes_a_rack_each_without_an_update():
    async def steps(script):
        for name in "xyz":
            gang(script, name)
        await script.wait(10)

        found = sorted(sorted(nodes_of(script, name)) for name in "xyz")
        assert found == [["a1", "a2"], ["b1", "b2"], ["c1", "c2"]]
        assert (len(script.slurm.history), script.calls["amend"]) == (3, 0)

    on_racks(steps)


@pytest.mark.parametrize("restart", [False, True])
def test_a_pending_job_moves_in_place_to_the_rack_that_frees_first(restart):
    async def steps(script):
        await script.fill("a1", "b1", "c1")
        gang(script, "x")
        await script.wait(20)
        (job,) = jobs_of(script, "x")
        assert (job.state, rack_of(job)) == ("PENDING", "a")
        if restart:
            script.world.crash()
            await script.wait(60)

        script.world.delete("c1")
        await script.wait(20)

        assert nodes_of(script, "x") == {"c1", "c2"}
        assert (jobs_of(script, "x"), script.calls["amend"]) == ([job], 1)

    on_racks(steps)


def test_a_freed_rack_moves_only_the_earliest_of_many_gangs():
    async def steps(script):
        await script.fill("a1", "b1", "c1")
        put_in(script, "c1", None)
        for name in "uvwx":
            gang(script, name)
            await script.wait(5)
        assert [rack_of(job) for job in script.jobs("PENDING")] == list("abab")
        script.world.delete("c1")
        await script.wait(20)

        put_in(script, "c1", "c")
        await script.wait(10)

        assert nodes_of(script, "u") == {"c1", "c2"}
        assert script.calls["amend"] == 1

    on_racks(steps)


@pytest.mark.slow
def test_moves_slow_down_while_other_jobs_keep_taking_the_room():
    async def steps(script):
        natives = {}

        def occupy(rack):
            spec = {"cpus_per_task": 4, "required_nodes": [f"{rack}1"]}
            natives[rack] = script.slurm.submit(spec)
            assert script.slurm._start(natives[rack])

        for rack in "abc":
            occupy(rack)
        await script.wait(15)
        gang(script, "x")
        await script.wait(10)
        (job,) = jobs_of(script, "x")

        for _ in range(200):
            if (current := rack_of(job)) not in natives:
                occupy(current)
            if len(natives) == 3:
                script.slurm.end(natives.pop("b" if current == "a" else "a"), "COMPLETED")
            with mock.patch.object(script.slurm, "_queue", list):  # it starts nothing itself
                await script.wait(1)

        assert 4 <= script.calls["amend"] <= 6
        await script.wait(120)
        assert (job.state, jobs_of(script, "x")) == ("RUNNING", [job])

    on_racks(steps)


def reserve(script, *nodes):
    """Slurm starts nothing there, and shows no sign of that."""
    place = script.slurm._place
    script.slurm._place = lambda job, reserved=(), **rest: place(job, {*reserved, *nodes}, **rest)


def test_a_job_leaves_a_rack_that_only_seems_free():
    async def steps(script):
        reserve(script, "a1", "b1")
        gang(script, "x")
        await script.wait(180)

        assert nodes_of(script, "x") == {"c1", "c2"}
        assert script.calls["amend"] == 2

    on_racks(steps)


@pytest.mark.slow
def test_a_job_that_starts_nowhere_tries_each_rack_once():
    async def steps(script):
        reserve(script, *NODES)
        gang(script, "x")
        await script.wait(280)

        assert (len(script.jobs("PENDING")), script.calls["amend"]) == (1, 2)

    on_racks(steps)


@pytest.mark.parametrize(("rule", "nodes"), [("required", "c1 c2"), ("preferred", "a1 b1")])
def test_a_refusal_in_one_rack_is_not_final(rule, nodes):
    async def steps(script):
        script.refuse = lambda job: 2014 if "c1" in job.get("excluded_nodes", ()) else None
        gang(script, "x", rule=rule)
        await script.wait(20)

        assert nodes_of(script, "x") == set(nodes.split())

    on_racks(steps)


def test_a_preference_takes_a_free_rack_and_otherwise_any_nodes():
    async def steps(script):
        await script.fill("a1", "b1")
        gang(script, "x", rule="preferred")
        await script.wait(5)
        gang(script, "y", rule="preferred")
        await script.wait(5)

        assert (nodes_of(script, "x"), nodes_of(script, "y")) == ({"c1", "c2"}, {"a2", "b2"})
        assert script.calls["amend"] == 0

    on_racks(steps)


def test_a_preference_is_dropped_in_place_if_slurm_does_not_start_the_job():
    async def steps(script):
        reserve(script, "a1")
        gang(script, "x", rule="preferred")
        await script.wait(10)

        assert nodes_of(script, "x") == {"b1", "c1"}
        assert [job.state for job in jobs_of(script, "x") if job.route == "submit"] == ["RUNNING"]

    on_racks(steps)


def test_a_gang_that_no_rack_can_hold_starts_when_a_node_is_relabelled():
    async def steps(script):
        gang(script, "x", 3)
        await script.wait(30)
        assert "none of the 3 can hold the pods" in script.message_of("x-0")
        assert script.slurm.history == []

        put_in(script, "c2", "b")
        await script.wait(10)

        assert nodes_of(script, "x", 3) == {"b1", "b2", "c2"}

    on_racks(steps)


def test_a_job_that_slurm_starts_across_racks_is_not_bound():
    async def steps(script):
        await script.fill("a1", "b1", "c1")
        gang(script, "x")
        await script.wait(10)
        (job,) = jobs_of(script, "x")

        job.spec["excluded_nodes"] = []  # as an admin might
        await script.wait(40)

        assert (list(job.cpus), job.state) == (["a2", "b2"], "CANCELLED")
        assert nodes_of(script, "x") == {None}

    on_racks(steps)


def test_a_replacement_stays_in_the_rack_of_the_running_members():
    async def steps(script):
        gang(script, "x", cpus=3)
        await script.wait(10)
        assert nodes_of(script, "x") == {"a1", "a2"}
        script.world.delete("x-1")
        put_in(script, "a2", "b")
        await script.wait(10)

        member(script, "x", 1, cpus=3)
        await script.wait(60)
        assert script.node_of("x-1") is None

        put_in(script, "c2", "a")
        await script.wait(40)
        assert script.node_of("x-1") == "c2"

    on_racks(steps)


def test_a_lost_job_is_recovered_in_the_same_rack():
    async def steps(script):
        await script.fill("a1")
        gang(script, "x")
        await script.wait(10)
        assert nodes_of(script, "x") == {"b1", "b2"}

        script.slurm.wipe()
        await script.wait(120)

        lost, recovered = jobs_of(script, "x")
        assert (recovered.state, recovered.cpus) == ("RUNNING", lost.cpus)

    on_racks(steps)


@pytest.mark.parametrize("while_queued", [False, True])
def test_a_job_does_not_wait_in_a_rack_that_a_drain_has_left_too_small(while_queued):
    async def steps(script):
        await script.fill(*NODES)
        if while_queued:
            gang(script, "x")
            await script.wait(10)
        script.slurm.drains["a1"] = "broken"
        await script.wait(40)
        gang(script, "x")
        await script.wait(10)

        (job,) = jobs_of(script, "x")
        assert (rack_of(job), script.calls["amend"]) == ("b", while_queued)

    on_racks(steps)
