"""Pods that Slurm or the API server refuses, and nodes that turn out to be full."""

import pytest

from bridge.slurmrest.api import rate_limit
from tests.sim.kube import refuse
from tests.sim.scripted import play
from tests.sim.world import Site

DONGLE = "example.com/dongle"


def deny_binds(script, nodes):
    bind = script.kube.bind

    def guarded(name, binding, **options):
        if binding["target"]["name"] in nodes:
            raise refuse(403, "not there")
        return bind(name, binding, **options)

    script.kube.bind = guarded


def test_a_bind_that_is_refused_everywhere_pauses_the_retries_until_an_edit():
    async def steps(script):
        deny_binds(script, denied := {"n1", "n2", "n3"})
        script.pod("p")

        await script.wait(400)

        assert (len(script.jobs("CANCELLED")), script.jobs("PENDING", "RUNNING")) == (5, [])
        assert "on each of 5 Slurm jobs, on n1, n2, n3" in script.message_of("p")
        assert "not there" in script.message_of("p")
        denied.clear()
        script.kube.patch("pods", "p", {"metadata": {"labels": {"try": "again"}}})
        await script.wait(10)
        assert script.node_of("p")

    play(steps)


def limit_submits(script, most, others=()):
    def over(spec):
        live = len(script.jobs("PENDING", "RUNNING")) + len(others)
        return 2050 if live >= most or spec["cpus_per_task"] > 1 else None

    script.refuse = over


@pytest.mark.parametrize("always_refused", [0, 2])
def test_each_job_that_ends_under_a_submit_limit_lets_one_pod_submit(always_refused):
    async def steps(script):
        limit_submits(script, 1)
        script.pod("first")
        await script.wait(5)
        for name in (*(f"large{n}" for n in range(always_refused)), *(f"p{n}" for n in range(20))):
            script.pod(name, 2 if name.startswith("large") else 1)
            await script.wait(1)
        await script.wait(400)
        script.calls.clear()

        script.world.delete("first")
        while not script.jobs("CANCELLED"):
            await script.wait(1)
        script.calls.clear()
        await script.wait(4)

        assert [n for n in range(20) if script.node_of(f"p{n}")] == [0]
        assert script.calls["submit"] <= 6

    play(steps)


def test_one_probing_pod_notices_that_native_jobs_have_ended():
    async def steps(script):
        limit_submits(script, 3, natives := [1, 2, 3])
        for number in range(3):
            script.pod(f"p{number}")
        await script.wait(350)
        script.calls.clear()
        await script.wait(60)
        assert script.calls["submit"] <= 2 * 5

        natives.clear()
        await script.wait(20)

        assert all(script.node_of(f"p{number}") for number in range(3))

    play(steps)


def test_one_rejected_allocation_excludes_the_node_for_every_waiting_pod():
    """Slurm sees a free CPU on n1, and knows nothing of dongles."""

    async def steps(script):
        for node in ("n1", "n2"):
            script.kube.patch("nodes", node, {"status": {"allocatable": {DONGLE: "1"}}})
        await script.fill("n2", "n3")
        script.pod("holder", 3, requests={DONGLE: "1"})
        await script.wait(5)
        for number in range(10):
            script.pod(f"p{number}", requests={DONGLE: "1"})

        await script.wait(120)

        assert len(script.jobs("CANCELLED")) == 1
        assert [job.spec["excluded_nodes"] for job in script.jobs("PENDING")] == [["n1", "n3"]] * 10
        script.world.delete("holder")
        await script.wait(20)
        assert sum(script.node_of(f"p{number}") == "n1" for number in range(10)) == 1

    play(steps)


def test_a_tenant_whom_slurm_throttles_delays_no_other(monkeypatch):
    monkeypatch.setattr(rate_limit, "parse", lambda _: rate_limit.RateLimit())

    async def steps(script):
        script.world.crash()  # so that its successor meets the backlog all at once
        for number in range(60):
            script.world.pod(f"p{number}", namespace="physics")
        for _ in range(30):
            if not script.slurm.history:
                await script.wait(1)
        script.world.pod("other", namespace="biology")
        await script.wait(5)

        assert script.node_of("other")

    nodes = {f"n{number}": 64 for number in range(3)}
    play(steps, site=Site(nodes, {"physics": "alice", "biology": "bob"}))
