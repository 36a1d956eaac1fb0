"""Edits of a running pod's time limit, changes in Slurm, and the warning before the end."""

import json
import time

from bridge.slurmrest.api.errors import ACCESS_DENIED
from tests.sim import scenarios, world
from tests.sim.guarantees import condition
from tests.sim.scripted import play
from tests.sim.slurm import error

RECORD = "slurm-bridge/Job"


def play_with(monkeypatch, steps, **timelimit):
    async def keeping_events(sim):
        sim.events, on_write = [], sim.world.guarantees.on_write

        def keep(side, method, path, body):
            sim.events += [body] * path.endswith("/events")
            on_write(side, method, path, body)

        sim.world.guarantees.on_write = keep
        await steps(sim)

    tenants = {"ns": {"timelimit": timelimit}}
    monkeypatch.setattr(world, "SETTINGS", world.SETTINGS.model_copy(update={"tenants": tenants}))
    play(keeping_events)


def events(sim, reason):
    return [each["message"] for each in sim.events if each["reason"] == reason]


def record(sim, name="p"):
    return json.loads(condition(sim.kube.objects["pods", name], RECORD)["message"])


async def running(sim, **job):
    sim.pod("p", job=job)
    await sim.wait(5)
    (found,) = sim.jobs("RUNNING")
    return found


async def edit(sim, minutes, name="p"):
    sim.world.annotate(name, "timelimit", minutes)
    await sim.wait(5)


def test_a_pod_is_warned_once_before_each_end_and_outlives_the_first(monkeypatch):
    async def steps(sim):
        job = await running(sim, timelimit="2")
        await sim.wait(40)
        assert events(sim, "TimeLimitNear") == []
        await sim.wait(20)
        (warning,) = events(sim, "TimeLimitNear")
        assert "raise the annotation" in warning

        await edit(sim, "4")
        await sim.wait(100)
        assert (job.state, len(events(sim, "TimeLimitNear"))) == ("RUNNING", 2)
        await sim.wait(80)
        assert ("pods", "p") not in sim.kube.objects

    play_with(monkeypatch, steps, extend="true")


def test_a_change_in_slurm_shows_and_no_earlier_edit_undoes_it_after_a_restart(monkeypatch):
    async def steps(sim):
        job = await running(sim, timelimit="60")
        await edit(sim, "30")
        assert job.limit == 30

        job.spec["time_limit"] = {"number": 90}
        await sim.wait(65)
        assert record(sim)["endTime"] == int(job.started) + 90 * 60
        assert "a change in Slurm" in events(sim, "TimeLimitChanged")[-1]
        sim.world.crash()
        await sim.wait(30)
        assert job.limit == 90

    play_with(monkeypatch, steps)


def test_an_edit_while_the_bridge_is_down_applies_and_a_limit_in_the_past_leaves_the_grace():
    async def steps(sim):
        job = await running(sim, timelimit="60")
        await sim.wait(110)
        sim.world.crash(down_for=5)
        await edit(sim, "1")
        await sim.wait(25)
        assert job.limit == 3
        await sim.wait(45)
        assert ("pods", "p") not in sim.kube.objects
        assert job.state == "CANCELLED"

    play(steps)


def test_an_upgrade_applies_no_edit_from_before_it_but_the_next():
    async def steps(sim):
        job = await running(sim, timelimit="60")
        sim.world.crash(down_for=5)
        pod = sim.kube.objects["pods", "p"]
        old = {k: v for k, v in record(sim).items() if not k.startswith(("charge", "timeLimit"))}
        conditions = [
            {**each, "message": json.dumps(old)} if each["type"] == RECORD else each
            for each in pod["status"]["conditions"]
        ]
        sim.kube.patch("pods", "p", {"status": {"conditions": conditions}})
        await edit(sim, "10")
        await sim.wait(30)
        assert (job.limit, record(sim)) == (60, old)

        await edit(sim, "20")
        assert job.limit == 20

    play(steps)


def test_a_job_that_replaces_a_lost_one_is_not_given_the_whole_limit_again(monkeypatch):
    async def steps(sim):
        lost = await running(sim, timelimit="60")
        bound = {"type": "PodScheduled", "status": "True"}
        bound["lastTransitionTime"] = time.strftime("%FT%TZ", time.gmtime(lost.started))
        sim.kube.patch("pods", "p", {"status": {"conditions": [bound]}})
        await sim.wait(120)
        scenarios.wipe(sim.world)
        await sim.wait(30)
        job = sim.slurm.history[-1]
        assert (job is not lost, job.state, job.limit) == (True, "RUNNING", 58)

        await edit(sim, "70")
        assert job.limit == 68

    play_with(monkeypatch, steps, extend="true")


def test_a_raise_waits_for_the_limits_and_a_refusal_is_not_repeated(monkeypatch):
    async def steps(sim):
        job, handle, faults = await running(sim, timelimit="60"), sim.slurm.handle, {}

        def faulty(method, path, *rest):
            route = f"{method} {path.strip('/').split('/')[2]}"
            sim.calls[route] += 1
            return faults.get(route) or handle(method, path, *rest)

        sim.slurm.handle = faulty
        faults["GET partitions"] = error(500, 1)
        await edit(sim, "70")
        assert job.limit == 60
        assert "It will be tried again" in events(sim, "TimeLimitNotChanged")[-1]
        faults.clear()
        await sim.wait(35)
        assert job.limit == 70

        faults["POST job"] = error(422, ACCESS_DENIED)
        sim.calls.clear()
        await edit(sim, "80")
        await sim.wait(70)
        assert "cannot become 80 min: Slurm refused" in events(sim, "TimeLimitNotChanged")[-1]
        assert (job.limit, sim.calls["POST job"]) == (70, 1)

        await edit(sim, "soon")
        assert "'soon'" in events(sim, "AnnotationIgnored")[-1]

    play_with(monkeypatch, steps, extend="true")


def test_a_pooled_pod_has_the_tenants_default_and_an_edit_concerns_it_alone(monkeypatch):
    async def steps(sim):
        for name in ("p", "q"):
            sim.world.pod(name, "100m", pool="web")
        await sim.wait(10)
        assert [record(sim, name)["seat"]["minutes"] for name in "pq"] == [10, 10]

        await edit(sim, "1")
        await sim.wait(60)

        assert [("pods", name) in sim.kube.objects for name in "pq"] == [False, True]
        assert len(events(sim, "TimeLimitNear")) == 1

    play_with(monkeypatch, steps, default="10")


def test_a_lower_value_does_not_raise_a_limit_that_an_admin_has_just_cut(monkeypatch):
    async def steps(sim):
        job = await running(sim, timelimit="600")
        job.spec["time_limit"] = {"number": 30}
        await edit(sim, "500")
        await sim.wait(40)
        assert job.limit == 30
        assert "may not raise" in events(sim, "TimeLimitNotChanged")[-1]

    play_with(monkeypatch, steps)


def test_a_raise_stops_short_of_a_maintenance_reservation_however_new(monkeypatch):
    async def steps(sim):
        job, handle = await running(sim, timelimit="60"), sim.slurm.handle
        (node,) = job.cpus

        def reservation(name, flags, nodes, minutes):
            start = {"set": True, "number": int(job.started) + minutes * 60}
            return {"name": name, "flags": flags, "node_list": nodes, "start_time": start}

        sim.slurm.reservations = [
            reservation("fan", ["MAINT"], node, 90),
            reservation("elsewhere", ["MAINT"], "other", 70),
        ]
        for minutes in ("91", "unlimited"):
            await edit(sim, minutes)
            assert job.limit == 60
            refusal = events(sim, "TimeLimitNotChanged")[-1]
            assert f": the node {node} has the maintenance reservation fan from" in refusal
            assert minutes in refusal

        sim.slurm.handle = lambda *call: error(500, 1) if "reserv" in call[1] else handle(*call)
        await edit(sim, "90")
        assert job.limit == 60
        sim.slurm.handle = handle
        await sim.wait(35)
        assert job.limit == 90

        sim.slurm.reservations = [reservation("fan", ["MAINT"], node, 10)]
        await edit(sim, "80")
        assert job.limit == 80

    play_with(monkeypatch, steps, extend="true")
