"""Released reasons and label values that the bridge builds, as they are seen from outside."""

import pytest
from prometheus_client import REGISTRY

from tests.released import recorded
from tests.sim.guarantees import condition
from tests.sim.scripted import play

REASONS = recorded("218d9e8", "interface")["disruptionReasons"]


def sample(name, **labels):
    return REGISTRY.get_sample_value(f"slurm_bridge_{name}", labels)


@pytest.mark.parametrize("state", ["CANCELLED", "NODE_FAIL", "PREEMPTED", "TIMEOUT"])
def test_a_pod_whose_job_ends_gets_the_released_reason(state):
    async def steps(script):
        await script.fill("n1")
        before, reasons = sample("pods_deleted_total", state=state) or 0, set()

        def note(kind, _, pod):
            if kind == "pods" and pod:
                reasons.add(condition(pod, "DisruptionTarget").get("reason"))

        script.kube.listeners.append(note)
        (job,) = script.jobs("RUNNING")
        script.world.guarantees.cancelled.add(job.sluid)
        script.slurm.end(job, state)
        await script.wait(20)

        assert reasons - {None} == {REASONS[state]}
        assert sample("pods_deleted_total", state=state) == before + 1

    play(steps)


def test_the_labels_of_jobs_and_waiting_pods():
    async def steps(script):
        await script.fill("n1")
        script.pod("queued", 4, nodeSelector={"name": "n1"})
        await script.wait(10)

        phases = ("pending", "starting", "running", "suspended")
        assert [sample("jobs", phase=phase) for phase in phases] == [1, 0, 1, 0]
        for reason in recorded("218d9e8", "interface")["waitingReasons"]:
            assert sample("pods_waiting", reason=reason) is not None

    play(steps)
