"""A PodGroup's minTaskMember and minResources."""

import pytest

from tests.sim.gang_scenarios import create, record_events, serve
from tests.sim.guarantees import GPU, Guarantees
from tests.sim.scenarios import ALL_FAULTS
from tests.sim.scripted import play
from tests.sim.slurmctld import Shape
from tests.sim.world import BUSY, Site, simulate

ONE_NODE = Site({"n1": Shape(4, 4000)}, {})


@pytest.fixture(autouse=True)
def _no_check_of_labels(monkeypatch):
    """That check takes a gang's size from a label. Each test here asserts who shares a job."""
    monkeypatch.setattr(Guarantees, "_on_submit", lambda *_: None)


def declare(world, name, **spec):
    serve(world, "scheduling.volcano.sh", "v1beta1", "PodGroup")
    world.kube.create("podgroups", {"metadata": {"name": name}, "spec": {"minMember": 1, **spec}})


def add(world, *names, cpus=1, **options):
    """A name is the PodGroup's, the task's and a number."""
    for name in names:
        group, task, _ = name.split("-")
        annotations = {"scheduling.k8s.io/group-name": group}
        labels = {"volcano.sh/task-spec": task}
        create(world, name, cpus, annotations=annotations, labels=labels, **options)


def by_job(world):
    found = {}
    for pod in world.containers.values():
        found.setdefault(world.guarantees.job_of(pod).id, []).append(pod["metadata"]["name"])
    return sorted(" ".join(sorted(names)) for names in found.values())


def test_the_others_wait_even_for_the_one_pod_of_a_task():
    async def steps(script):
        declare(script.world, "g", minTaskMember={"train": 1})
        add(script.world, "g-eval-0", "g-eval-1", cpus=2)
        await script.wait(10)
        assert (script.jobs("RUNNING", "PENDING"), by_job(script.world)) == ([], [])
        add(script.world, "g-train-0", cpus=2)
        await script.wait(10)
        assert by_job(script.world) == ["g-eval-0", "g-train-0"]

    play(steps, site=ONE_NODE)


def test_a_tasks_place_is_kept_for_that_task():
    async def steps(script):
        world = script.world
        declare(world, "g", minMember=2, minTaskMember={"eval": 1, "train": 1})
        add(world, "g-eval-0", "g-eval-1", "g-train-0", cpus=2)
        await script.wait(10)
        assert by_job(world) == ["g-eval-0 g-train-0"]
        world.delete("g-train-0")
        await script.wait(40)
        add(world, "g-train-1", cpus=2)
        await script.wait(10)
        assert by_job(world) == ["g-eval-0 g-train-1"]

    play(steps, site=ONE_NODE)


def two_apps(world):
    """A driver makes its executors once it runs, and ends when all three have."""

    def on_change(kind, before, after):
        if kind != "pods" or not (before and after) or before["status"] == after["status"]:
            return
        app, task, _ = after["metadata"]["name"].split("-")
        if (task, after["status"]["phase"]) == ("driver", "Running"):
            world.later(1, lambda: add(world, *(f"{app}-exec-{n}" for n in range(3)), runs_for=5))
        executors = (world.kube.objects.get(("pods", f"{app}-exec-{n}")) for n in range(3))
        if all(pod and pod["status"]["phase"] == "Succeeded" for pod in executors):
            world.later(1, world._stop, world.kube.objects["pods", f"{app}-driver-0"], "Succeeded")

    world.kube.listeners.append(on_change)
    for app in "ab":
        declare(world, app, minResources={"cpu": "4"})
        add(world, f"{app}-driver-0")


@pytest.mark.parametrize(("seed", "crash_after"), [(0, None), (1, None), (2, 9), (3, 14), (5, 19)])
def test_two_apps_that_each_need_the_whole_node_run_in_turn(seed, crash_after):
    world = simulate(two_apps, seed, ALL_FAULTS if seed else None, crash_after, site=ONE_NODE)
    pods = world.kube.all("pods")
    assert [pod["status"]["phase"] for pod in pods] == ["Succeeded"] * 8
    jobs = {(p["metadata"]["name"][0], world.guarantees.job_of(p).id) for p in pods}
    assert len(jobs) == 2


def test_room_on_several_nodes_is_kept_and_used_again():
    async def steps(script):
        world = script.world
        warnings = record_events(world, "AnnotationIgnored")
        declare(world, "g", minResources={"cpu": 6, "memory": "1Gi", "count/pods": 3})
        add(world, "g-driver-0")
        await script.wait(60)
        (job,) = script.jobs("RUNNING")
        assert [*job.shares.values()] == [(3, 512, 0)] * 2
        add(world, "g-exec-0", "g-exec-1", cpus=2)
        add(world, "g-other-0", account="another")
        await script.wait(10)
        add(world, "g-exec-2", cpus=4)
        await script.wait(10)
        assert by_job(world) == ["g-driver-0 g-exec-0 g-exec-1", "g-exec-2", "g-other-0"]
        add(world, "g-exec-3", cpus=2)
        await script.wait(10)
        world.delete("g-exec-1", force=True)
        await script.wait(30)
        assert "g-driver-0 g-exec-0 g-exec-3" in by_job(world)
        assert warnings == []

    play(steps)


def test_gpus_are_held_with_their_part_of_the_node():
    async def steps(script):
        warnings = record_events(script.world, "AnnotationIgnored")
        declare(script.world, "g", minResources={GPU: 2, "ephemeral-storage": "1Gi"})
        add(script.world, "g-driver-0")
        await script.wait(10)
        add(script.world, "g-exec-0", "g-exec-1", cpus=2, gpus=1, memory=3000)
        await script.wait(10)
        assert by_job(script.world) == ["g-driver-0 g-exec-0 g-exec-1"]
        ((_, warning),) = warnings
        assert "minResources has no effect for ephemeral-storage," in warning

    play(steps, site=BUSY)


def test_room_that_the_first_pod_cannot_reach_draws_a_warning():
    async def steps(script):
        warnings = record_events(script.world, "AnnotationIgnored")
        declare(script.world, "g", minResources={"cpu": 8})
        for node in ("n2", "n3"):
            script.taint(node, on=True)
        await script.wait(2)
        add(script.world, "g-driver-0")
        await script.wait(10)
        assert script.node_of("g-driver-0") == "n1"
        assert "minResources has no effect for cpu, since the nodes" in warnings[0][1]

    play(steps)
