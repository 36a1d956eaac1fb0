"""Scripted sequences of faults that are too rare for the random runs to reach."""

import asyncio
import time

import pytest

from tests.sim import clock, scenarios
from tests.sim.guarantees import condition, job_meta, job_ref
from tests.sim.kube import refuse
from tests.sim.network import FakeConnection
from tests.sim.slurm import error
from tests.sim.world import NODES, World, simulate


def undo_the_start(world):
    """Put the job back in the queue, as a crash of slurmctld can.

    Slurm schedules nothing until the returned function is called.
    """
    job, tick = world.slurm.jobs[1], world.slurm.tick
    job.state, job.cpus, job.started = "PENDING", {}, None
    world.slurm.tick = lambda: None
    return lambda: setattr(world.slurm, "tick", tick)


def jobs_of_the_running(world):
    return [world.guarantees.job_of(pod) for pod in world.containers.values()]


def test_a_pod_whose_start_is_undone_keeps_its_node_though_accounting_is_down():
    def scenario(world):
        handle = world.slurm.handle
        world.slurm.handle = lambda method, path, *rest: (
            error(500, 7000) if path.startswith("slurmdb") else handle(method, path, *rest)
        )
        world.pod("p", 4)
        world.later(10.1, lambda: world.later(3, undo_the_start(world)))
        world.later(16, world.slurm.submit, {"cpus_per_task": 4, "excluded_nodes": ["n2", "n3"]})

    assert [job.cpus for job in jobs_of_the_running(simulate(scenario))] == [{"n1": 4}]


def test_a_gang_is_not_left_half_on_a_job_whose_start_was_undone():
    def crash(world):
        handle, resume, until = world.kube.handle, undo_the_start(world), []

        def fail_for_one_member(method, path, body, query):
            if "g-1" in path and "-undone" in str(body):
                until.append(time.monotonic() + 1.5)
                resume()
                if time.monotonic() < until[0]:
                    raise refuse(500, "etcd is busy")
            return handle(method, path, body, query)

        world.kube.handle = fail_for_one_member

    def scenario(world):
        world.gang("g", 2, 4)
        world.later(10.1, crash, world)

    first, second = jobs_of_the_running(simulate(scenario))

    assert first is second
    assert job_meta(first)["terms"]["rescues"].endswith("-undone")


def test_a_gang_that_released_its_nodes_queues_for_them_once_their_pods_have_jobs():
    def scenario(world):
        for name in "ab":
            world.pod(name, 4)
        world.later(10.5, lose_the_jobs_for_a_while, world)

    def lose_the_jobs_for_a_while(world):
        handle, until = world.slurm.handle, time.monotonic() + 8
        world.slurm.handle = lambda method, path, body: (
            error(500, 7000)
            if path.startswith("slurmdb") and time.monotonic() < until
            else handle(method, path, body)
        )
        scenarios.wipe(world)
        world.later(2, world.gang, "g", 2, 3)

    world = simulate(scenario)

    assert "SlurmJobReturned" in str(world.log)
    assert world.guarantees.job_of(world.kube.objects["pods", "g-0"]).state == "PENDING"


def owned_by(kind, owner):
    meta = owner["metadata"]
    link = {"apiVersion": "x.io/v1", "kind": kind, "name": meta["name"], "uid": meta["uid"]}
    return {"ownerReferences": [link]}


@pytest.mark.parametrize("orphaned", [True, False])
def test_an_owner_that_cannot_be_watched_is_read_again_when_its_own_owner_goes(orphaned):
    kinds = [{"name": f"{kind.lower()}s", "kind": kind, "namespaced": True} for kind in ("A", "B")]
    discovery = {
        "/apis/x.io": {"versions": [{"groupVersion": "x.io/v1"}]},
        "/apis/x.io/v1": {"resources": kinds},
    }

    async def main():
        world = World(0)
        kube, handle = world.kube, world.kube.handle

        def serve(method, path, body, query):
            if path.endswith("/bs"):
                raise refuse(403, "only get is allowed")
            return discovery.get(path) or handle(method, path, body, query)

        kube.handle = serve
        top = kube.create("as", {"metadata": {"name": "top"}})
        middle = kube.create("bs", {"metadata": {"name": "middle", **owned_by("A", top)}})
        world.pod("p", priority="0")
        kube.patch("pods", "p", {"metadata": owned_by("B", middle)})
        world.start()
        await asyncio.sleep(13)
        if orphaned:
            kube.patch("bs", "middle", {"metadata": {"ownerReferences": None}})
        kube.put("as", "top", None)
        await asyncio.sleep(30)

        (pod,) = kube.all("pods")
        assert [job.state for job in world.slurm.jobs.values()] == [
            "PENDING" if orphaned else "CANCELLED"
        ]
        assert ("is gone" in condition(pod, "PodScheduled")["message"]) is not orphaned

    clock.run(main, 0)


def test_in_a_flood_every_pod_soon_says_that_slurm_hangs(monkeypatch):
    async def main():
        world = World(0)
        world.start()
        await asyncio.sleep(10)
        monkeypatch.setattr(FakeConnection, "_send", lambda *_: asyncio.sleep(9999))
        for number in range(150):
            world.pod(f"p{number}", licenses="solver")
        await asyncio.sleep(180)

        reasons = {condition(pod, "PodScheduled").get("reason") for pod in world.kube.all("pods")}
        assert reasons == {"SlurmUnavailable"}

    clock.run(main, 0)


def test_under_a_low_rate_limit_new_jobs_are_bound_soon_and_never_shown_as_native(monkeypatch):
    monkeypatch.setattr("tests.sim.world.NODES", dict.fromkeys(NODES, 60))
    delays, shown = [], set()

    async def main():
        world = World(0)

        def note(kind, before, after):
            if kind == "nodes":
                shown.add(after["metadata"]["annotations"].get("slurm-bridge/native-use"))
            elif kind == "pods" and after["spec"].get("nodeName") and job_ref(after):
                delays.append(time.time() - world.guarantees.job_of(after).started)

        world.start(rate=10)
        await asyncio.sleep(10)
        world.kube.listeners.append(note)
        for number in range(150):
            world.pod(f"p{number}")
        await asyncio.sleep(70)
        assert len(world.containers) == 150

    clock.run(main, 0)

    assert shown == {"cpu=0,memory=0Mi,gpu=0"}
    assert max(delays) < 5
