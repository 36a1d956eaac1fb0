"""Which pods a pool's job has, and what they take of it, whatever their users write."""

import pytest

from bridge.k8s.api import KubeError
from bridge.k8s.writes import Writer
from tests.sim import scenarios
from tests.sim.guarantees import RECORD, condition
from tests.sim.pool_steps import ONE_NODE, job_id, numbered, small
from tests.sim.scripted import play

JOB_LABEL = "scheduler.slinky.slurm.net/slurm-jobid"


def writes_to(sim, name):
    paths = (line.split()[2] for line in sim.world.log if f"/pods/{name}/" in line)
    return [path.rpartition("/")[2] for path in paths]


def test_a_new_pod_is_bound_before_its_record_is_stored():
    async def steps(sim):
        small(sim, "p")
        await sim.wait(3)
        pod = sim.kube.objects["pods", "p"]
        assert writes_to(sim, "p") == ["binding", "status"]
        assert condition(pod, "slurm-bridge/Job")["reason"] == "Granted"
        assert pod["metadata"]["labels"][JOB_LABEL] == str(job_id(sim, "p"))
        assert RECORD not in pod["metadata"]["annotations"]

    play(steps)


def test_a_pod_that_reads_its_job_id_has_the_label_when_it_is_bound():
    async def steps(sim):
        field = {"fieldRef": {"fieldPath": f"metadata.labels['{JOB_LABEL}']"}}
        container = {
            "resources": {"requests": {"cpu": "100m"}},
            "env": [{"name": "JOB", "valueFrom": field}],
        }
        small(sim, "p", spec={"containers": [container]})
        await sim.wait(3)
        assert writes_to(sim, "p") == ["status", "binding"]

    play(steps)


@pytest.mark.parametrize("crashes", [False, True])
def test_a_record_that_was_not_stored_is_stored_later(monkeypatch, crashes):
    async def steps(sim):
        async def fail(*_):
            if crashes:
                sim.world.crash()
            raise KubeError("lost")

        monkeypatch.setattr(Writer, "store_record", fail)
        small(sim, "p")
        await sim.wait(60)
        pod = sim.kube.objects["pods", "p"]
        assert condition(pod, "slurm-bridge/Job")["reason"] == "Granted"
        assert [job.id for job in sim.jobs("RUNNING")] == [job_id(sim, "p")]

    play(steps)


def test_a_copy_of_another_pods_provisional_record_gives_no_job():
    async def steps(sim):
        small(sim, "p")
        await sim.wait(3)
        versions = (pod for kind, _, pod, _ in sim.kube.history if kind == "pods")
        bound = next(pod for pod in versions if RECORD in pod["metadata"]["annotations"])
        metadata = {"name": "copy", "annotations": bound["metadata"]["annotations"]}
        sim.kube.create("pods", {"metadata": metadata, "spec": bound["spec"]})
        await sim.wait(1)
        assert not condition(sim.kube.objects["pods", "copy"], "slurm-bridge/Job")

    play(steps)


@pytest.mark.parametrize("edit", [("account", "b"), ("timelimit", "soon")])
@pytest.mark.parametrize("edited", ["p0", "p4"])
def test_one_pods_edit_does_not_change_the_job_that_replaces_a_lost_one(edited, edit):
    async def steps(sim):
        small(sim, *numbered(5), account="a")
        await sim.wait(5)
        sim.world.annotate(edited, *edit)
        await sim.wait(3)
        scenarios.wipe(sim.world)
        await sim.wait(60)
        assert sim.slurm.jobs[job_id(sim, "p2")].spec["account"] == "a"

    play(steps, site=ONE_NODE)


def test_a_pod_cannot_grow_into_the_room_of_one_that_is_stopping():
    async def steps(sim):
        small(sim, "a", "b", cpus="500m", spec={"terminationGracePeriodSeconds": 60})
        await sim.wait(5)
        sim.world.rng.choice = lambda options: options[-1]  # so it takes all of its grace period
        sim.world.guarantees._on_delete = lambda _: None
        sim.world.delete("a")
        await sim.wait(1)
        larger = {"containers": [{"resources": {"requests": {"cpu": "1", "memory": "6Mi"}}}]}
        sim.kube.patch("pods", "b", {"spec": larger})
        await sim.wait(5)
        assert condition(sim.kube.objects["pods", "b"], "DisruptionTarget")

    play(steps, site=ONE_NODE)
