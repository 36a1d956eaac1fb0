"""A PodGroup's minTaskMember and minResources, on the university site."""

from tests.e2e.harness.gangs import VOLCANO, bound, shared_job_id, size
from tests.e2e.harness.waiting import until


def member(pods, group, suffix, cpus, task=None):
    annotations = {"scheduling.k8s.io/group-name": group}
    annotations |= {"volcano.sh/task-spec": task} if task else {}
    meta = {"annotations": annotations}
    return pods.create(f"{group}-{suffix}", resources=size(cpus), meta=meta)


def test_each_task_starts_with_its_minimum(university, bridge, pods, pool, crds, name):
    pool()
    crds.install(*VOLCANO)
    bridge.start(partition=name)
    spec = {"minMember": 2, "minTaskMember": {"eval": 1, "train": 1}}
    pods.object(VOLCANO, "g", {**spec, "queue": "default", "priorityClassName": "high"})
    first, second = (member(pods, "g", f"eval-{number}", 4, "eval") for number in range(2))
    second.waits("has 0 of the 1 pods that minTaskMember asks for of the task 'train'")

    trainer = member(pods, "g", "train-0", 4, "train")

    bound([first, trainer])
    assert until(second.job_id) != shared_job_id([first, trainer])
    assert not second.node()
    (warning,) = until(lambda: trainer.events("AnnotationIgnored"))
    assert "spec.priorityClassName of the PodGroup g has no effect" in warning


def test_two_apps_that_each_need_the_whole_node_run_in_turn(
    university, bridge, pods, pool, crds, slurm, name
):
    pool()
    crds.install(*VOLCANO)
    bridge.start(partition=name)
    others = university.biology_pods
    for each in (pods, others):
        each.object(VOLCANO, "app", {"minMember": 1, "minResources": {"cpu": 8, "memory": "1Gi"}})
    pods.object(VOLCANO, "huge", {"minMember": 1, "minResources": {"cpu": 9}})
    driver = member(pods, "app", "driver", 2)
    until(driver.node)
    next_driver = member(others, "app", "driver", 2)
    huge = member(pods, "huge", "driver", 1)
    huge.waits("minResources")
    until(next_driver.job_id)

    executors = [member(pods, "app", f"exec-{number}", 2) for number in range(3)]

    bound(executors)
    job = slurm.job(shared_job_id([driver, *executors]))
    assert (job["cpus"]["number"], job["account"]) == (8, university.physics)
    assert sorted(pod.rank() for pod in (driver, *executors)) == [0, 1, 2, 3]
    assert not next_driver.node()
    for pod in (*executors, driver):
        pod.finish()
    until(next_driver.node)
    executor = member(others, "app", "exec-0", 6)
    until(executor.node)
    assert slurm.ids(name) == [shared_job_id([next_driver, executor])]

    pool(2)  # the third PodGroup now fits, on two nodes

    bound(wide := [huge, member(pods, "huge", "exec-0", 4)])
    bound(wide := [*wide, member(pods, "huge", "exec-1", 4)])
    assert slurm.job(shared_job_id(wide))["node_count"]["number"] == 2
