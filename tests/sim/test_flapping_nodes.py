"""What a node that comes and goes costs the pods that wait."""

import pytest

from tests.sim.scripted import play
from tests.sim.slurm import error

PODS, FLAPS = 300, 5


async def flap(script, fault):
    script.calls.clear()
    for on in (False, True) * FLAPS:
        if fault == "readiness":
            script.ready("n1", on=on)
        else:
            script.taint("n1", on=not on)
        await script.wait(4 + (not on))


@pytest.mark.parametrize(("fault", "amends_a_pod"), [("readiness", 0), ("taint", 1)])
@pytest.mark.slow
def test_flaps_cost_a_queued_pod_a_bounded_number_of_calls(fault, amends_a_pod):
    async def steps(script):
        await script.fill("n1", "n2", "n3")
        for number in range(PODS):
            script.pod(f"p{number}")
        await script.wait(15)
        queued = script.jobs("PENDING")

        await flap(script, fault)

        print(script.calls)
        assert len(queued) == PODS
        assert script.calls["amend"] == amends_a_pod * PODS
        assert script.calls["all"] < 700 + 3 * amends_a_pod * PODS  # at rest, 12 reads a second
        assert script.jobs("PENDING") == queued

    play(steps)


def test_a_node_that_has_stopped_flapping_is_used_again():
    async def steps(script):
        await script.fill("n2", "n3")
        await flap(script, "taint")
        script.pod("p", nodeSelector={"name": "n1"})
        await script.wait(5)
        assert "left out for a while, after being tainted repair" in script.message_of("p")

        await script.wait(300)

        assert script.node_of("p") == "n1"

    play(steps)


def test_a_node_that_a_pod_may_never_use_stays_excluded_through_flaps():
    async def steps(script):
        await script.fill("n2")
        script.pod("p", nodeSelector={"name": "n2"})
        await script.wait(5)

        await flap(script, "readiness")

        (job,) = script.jobs("PENDING")
        assert (job.spec["excluded_nodes"], script.calls["amend"]) == (["n1", "n3"], 0)

    play(steps)


@pytest.mark.parametrize("fault", ["readiness", "taint"])
def test_flaps_do_not_cut_short_the_back_off_of_refused_pods(fault):
    async def steps(script):
        script.refuse = lambda _: 2048
        for number in range(20):
            script.pod(f"p{number}")
        await script.wait(100)

        await flap(script, fault)

        print(script.calls)
        assert script.calls["submit"] <= 2 * 20  # one try, which may be an allocate and a submit

    play(steps)


@pytest.mark.parametrize(("fault", "kept"), [("readiness", True), ("taint", False)])
def test_an_impossible_gang_keeps_its_job_only_if_slurm_cannot_start_it(fault, kept):
    async def steps(script):
        await script.fill("n3")
        for number in range(3):
            script.pod(f"g-{number}", 4, gang=("g", 3))
        await script.wait(5)
        (job,) = script.jobs("PENDING")

        script.ready("n1", on=False) if fault == "readiness" else script.taint("n1", on=True)

        await script.wait(20)
        assert job.state == "PENDING"
        await script.wait(100)
        assert script.jobs("PENDING") == [job] * kept
        assert "The gang cannot fit" in script.message_of("g-0")

    play(steps)


@pytest.mark.parametrize("seconds", [120, 320])
def test_a_pod_waits_a_bounded_time_for_a_node_that_slurm_powers_up(seconds):
    async def steps(script):
        script.states["n1"] = ["POWERED_DOWN"]
        await script.wait(12)
        script.slurm._update_node = lambda *_: error(422, 2002)  # drains are not under test
        script.ready("n1", on=False)
        script.pod("p", nodeSelector={"name": "n1"})
        await script.wait(5)
        (job,) = script.jobs("RUNNING")
        script.states.clear()
        await script.wait(60)
        assert "waits up to 300 s for n1 to be Ready" in script.message_of("p")

        await script.wait(seconds - 60)
        script.ready("n1", on=True)
        await script.wait(10)

        assert script.node_of("p") == "n1"
        assert job.state == ("RUNNING" if seconds < 300 else "CANCELLED")

    play(steps)
