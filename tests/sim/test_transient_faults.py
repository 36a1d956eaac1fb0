"""Transient faults must leave nothing stuck, and must not hide why a pod waits."""

import asyncio
import gc
import weakref

import pytest

from bridge.k8s.writes import Writer
from bridge.reconcile.groups import reconciler
from bridge.reconcile.groups.caches.terminations import TerminationCache
from bridge.reconcile.groups.executor import Executor
from tests.sim import world
from tests.sim.guarantees import job_ref
from tests.sim.kube import refuse
from tests.sim.scripted import play
from tests.sim.test_refusals import deny_binds, limit_submits


@pytest.mark.slow
def test_a_pod_whose_binds_were_refused_gets_one_more_job_after_each_longer_pause():
    async def steps(script):
        deny_binds(script, denied := {"n1", "n2", "n3"})
        script.pod("p")
        for seconds, jobs in ((600, 5), (200, 6), (1000, 6), (200, 7)):
            await script.wait(seconds)
            assert len(script.jobs("CANCELLED", "PENDING", "RUNNING")) == jobs
        assert "after 40 minutes" in script.message_of("p")

        denied.clear()
        await script.wait(2400)

        assert script.node_of("p")

    play(steps)


def break_tolerations(script, monkeypatch, fault):
    """Return a list with an item for each attempt. Setting `script.fixed` ends the fault."""
    patch, tolerate, tries = script.kube.patch, Writer.tolerate, []
    script.fixed = False

    def admit(kind, name, body):
        if script.fixed or not isinstance(body, list):
            return patch(kind, name, body)
        if fault == "undone":
            return script.kube.objects[kind, name]
        raise refuse(fault, "the webhook failed")

    async def send(*arguments):
        tries.append(arguments)
        if fault == "hangs" and not script.fixed:
            await asyncio.sleep(30)
            raise refuse(504, "timed out")
        await tolerate(*arguments)

    script.kube.patch = admit
    monkeypatch.setattr(Writer, "tolerate", send)
    return tries


@pytest.mark.parametrize("fault", [403, 500, "undone", "hangs"])
@pytest.mark.slow
def test_a_toleration_that_fails_hides_nothing_and_is_tried_again(monkeypatch, fault):
    async def steps(script):
        await script.fill("n1", "n2", "n3")
        tries = break_tolerations(script, monkeypatch, fault)
        script.pod("queued")
        script.pod("huge", 400)
        await script.wait(9)
        assert "can take it" in script.message_of("huge")
        await script.wait(120)
        (job,) = script.jobs("PENDING")
        assert job_ref(script.kube.objects["pods", "queued"])["jobId"] == job.id
        assert "(Resources)" in script.message_of("queued")
        assert len(tries) <= 2 * 4

        script.fixed = True
        await script.wait(200)

        for name in ("queued", "huge"):
            assert len(script.kube.objects["pods", name]["spec"]["tolerations"]) == 1

    play(steps)


def test_a_webhook_that_hangs_costs_a_large_gang_one_short_wait(monkeypatch):
    async def steps(script):
        break_tolerations(script, monkeypatch, "hangs")
        script.world.gang("g", 64, 400)
        await script.wait(9)
        assert all(script.message_of(f"g-{number}") for number in range(64))

    play(steps)


@pytest.mark.parametrize("fault", [500, "undone"])
def test_a_pod_is_not_bound_under_no_execute_without_its_toleration(monkeypatch, fault):
    settings = world.SETTINGS.model_copy(update={"taint_effect": "NoExecute"})
    monkeypatch.setattr(world, "SETTINGS", settings)

    async def steps(script):
        break_tolerations(script, monkeypatch, fault)
        script.pod("p")
        await script.wait(3)
        assert ("toleration" if fault == "undone" else "webhook failed") in script.message_of("p")
        await script.wait(20)
        assert not script.node_of("p")

        script.fixed = True
        await script.wait(40)

        assert script.node_of("p")
        assert script.kube.objects["pods", "p"]["spec"]["tolerations"]

    play(steps)


def test_a_fault_that_brings_no_drain_costs_one_job_and_not_one_for_each_pod():
    async def steps(script):
        shutdown = "node.cloudprovider.kubernetes.io/shutdown"
        script.taint("n1", shutdown, on=True)
        await script.fill("n2", "n3")
        for number in range(10):
            script.pod(f"p{number}", 4)

        await script.wait(120)

        assert (len(script.jobs("CANCELLED")), len(script.jobs("PENDING"))) == (1, 10)
        script.taint("n1", shutdown, on=False)
        await script.wait(40)
        assert [script.node_of(f"p{number}") for number in range(10)].count("n1") == 1

    play(steps)


def test_a_submit_slot_that_is_freed_during_the_groups_own_reconcile_is_used(monkeypatch):
    async def steps(script):
        limit_submits(script, 1)
        script.pod("first")
        await script.wait(5)
        script.pod("p")
        await script.wait(200)
        submit, freed = Executor._submit, asyncio.Event()

        async def submit_and_free_a_place(self, cycle, action):
            await submit(self, cycle, action)
            if not (cycle.offered or freed.is_set()):
                script.world.delete("first")
                while any(job.live for job in self.backend.jobs(first)):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                freed.set()

        first = f"pod/ns/first/{script.kube.objects['pods', 'first']['metadata']['uid']}"
        monkeypatch.setattr(Executor, "_submit", submit_and_free_a_place)
        script.world.annotate("p", "job-name", "other")
        while not freed.is_set():
            await script.wait(1)
        await script.wait(4)

        assert script.node_of("p")

    play(steps)


def test_a_former_leaders_cache_is_freed_though_a_deleted_pods_job_is_live(monkeypatch):
    caches = []

    def note(*arguments):
        caches.append(weakref.ref(cache := TerminationCache(*arguments)))
        return cache

    monkeypatch.setattr(reconciler, "TerminationCache", note)

    async def steps(script):
        await script.fill("n1")
        script.world.delete("n1", force=True)
        await script.wait(2)
        script.world.crash()
        await script.wait(300)
        gc.collect()
        assert [ref() is not None for ref in caches] == [False, True]

    play(steps)
