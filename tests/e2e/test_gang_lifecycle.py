"""A gang after its start."""

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.kube import IGNORES_SIGTERM, JOB
from tests.e2e.harness.waiting import until

LIVE = {"fieldSelector": "status.phase=Pending"}  # with no kubelet, a pod stays so


def gang_job(pods, count, **spec):
    spec = {"parallelism": count, "completions": count, "completionMode": "Indexed", **spec}
    spec["template"] = pods.manifest(resources=size(8))
    return pods.object(JOB, "job", spec, annotations={"slurm-bridge/gang": "true"})


def test_a_member_that_is_recreated_takes_the_freed_slot(bridge, pods, slurm, pool, name):
    pool(5)
    bridge.start(partition=name)
    gang = Gang(pods, 4)
    members = gang.fill(resources=size(8))
    bound(members)
    job_id, node = shared_job_id(members), members[2].node()

    members[2].remove()
    replacement = gang.add(2, resources=size(8))

    assert (until(replacement.node), replacement.job_id(), replacement.rank()) == (node, job_id, 2)
    assert slurm.ids(name, live=False) == [job_id]


def test_a_replacement_waits_for_its_predecessor_on_a_real_kubelet(bridge, pods, slurm, name):
    bridge.start()
    gang = Gang(pods, 2)
    old, other = gang.fill(script=IGNORES_SIGTERM, terminationGracePeriodSeconds=6)
    job_id = old.running()
    other.running()

    old.delete()
    replacement = gang.add("replacement")

    replacement.waits("takes its predecessor's place once that stops")
    until(replacement.node)
    assert old.phase() in (None, "Failed")
    assert (replacement.running(), replacement.rank()) == (job_id, 0)
    assert slurm.ids(name, live=False) == [job_id]


def test_the_job_is_held_for_a_controller_that_replaces_every_member(
    bridge, pods, slurm, pool, name
):
    pool(2)
    bridge.start(partition=name, gangHoldSeconds=60)
    gang_job(pods, 2)
    first = pods.listed(2)
    bound(first)
    job_id = shared_job_id(first)

    for pod in first:
        pod.finish("Failed")

    second = pods.listed(2, **LIVE)
    assert len(bound(second)) == 2
    assert slurm.ids(name, live=False) == [shared_job_id(second)] == [job_id]
    for pod in second:
        pod.finish()
    until(lambda: slurm.ids(name) == [], 30)  # with no hold, since no slot is vacant


def test_the_hold_is_bounded(bridge, pods, slurm, pool, name):
    pool(2)
    bridge.start(partition=name, gangHoldSeconds=2)
    gang_job(pods, 2, backoffLimit=0)
    members = pods.listed(2)
    bound(members)
    assert slurm.ids(name) == [shared_job_id(members)]

    members[0].finish()
    members[1].finish("Failed")

    until(lambda: slurm.ids(name) == [])


def test_each_executor_that_comes_after_its_driver_gets_a_job(bridge, pods, slurm, pool, name):
    pool()
    bridge.start(partition=name)
    gang = Gang(pods, 1)
    driver = gang.add("driver")
    until(driver.node)

    executors = gang.fill(5)

    bound(executors)
    assert slurm.ids(name, live=False) == sorted({pod.job_id() for pod in (driver, *executors)})
    assert len(slurm.ids(name)) == 6


def test_late_and_extra_members_get_jobs_of_their_own(bridge, pods, slurm, pool, name):
    pool()
    gang = Gang(pods, 2)
    *first_members, extra = gang.fill(3)
    bridge.start(partition=name)
    bound([*first_members, extra])

    late = gang.add("late")

    until(late.node)
    assert slurm.ids(name, live=False) == [
        shared_job_id(first_members),
        extra.job_id(),
        late.job_id(),
    ]
    late.finish()
    until(lambda: slurm.ids(name) == [shared_job_id(first_members), extra.job_id()])


def test_a_finished_member_does_not_end_the_others_job(bridge, pods, slurm, name):
    bridge.start()
    gang = Gang(pods, 2)
    quick, slow = gang.add(0, script="true"), gang.add(1)
    job_id = slow.running()
    assert quick.job_id() == job_id

    until(lambda: quick.phase() == "Succeeded")

    bridge.settle()
    assert (slurm.state(job_id), slow.untouched()) == ("RUNNING", True)
    slow.delete()
    until(lambda: slurm.ids(name) == [])


def test_when_the_job_ends_all_members_go(bridge, pods, slurm):
    bridge.start()
    members = Gang(pods, 2).fill()
    for pod in members:
        job_id = pod.running()

    slurm.cancel(job_id)

    until(lambda: not any(pod.get() for pod in members))
    for pod in members:
        assert f"job {job_id} was cancelled" in pod.event("SlurmJobCancelled")


def test_a_job_with_more_completions_than_parallelism_runs_in_rounds(
    bridge, pods, slurm, pool, name
):
    pool(2)
    bridge.start(partition=name)
    gang_job(pods, 2, completions=3)
    first = pods.listed(2)
    bound(first)
    assert slurm.ids(name) == [shared_job_id(first)]

    for pod in first:
        pod.finish()

    (last,) = pods.listed(1, **LIVE)
    until(last.node)
    last.finish()
    until(lambda: slurm.ids(name) == [])


def test_a_restart_keeps_the_gang_and_its_vacant_slot(bridge, pods, slurm, pool, name):
    pool(4)
    bridge.start(partition=name)
    gang = Gang(pods, 3)
    members = gang.fill(resources=size(8))
    bound(members)
    job_id, node = shared_job_id(members), members[1].node()

    bridge.kill()
    members[1].remove()
    replacement = gang.add("replacement", resources=size(8))
    bridge.start()

    assert (until(replacement.node), replacement.job_id(), replacement.rank()) == (node, job_id, 1)
    assert slurm.ids(name, live=False) == [job_id]
    assert members[0].untouched()


def test_gangs_at_rest_cause_no_write(bridge, pods, kube, pool, name):
    (node,) = pool()
    bridge.start(partition=name)
    bound(Gang(pods, 2, "running").fill())
    Gang(pods, 3, "short").fill(2)[1].waits("has 2 of its 3")
    for pod in Gang(pods, 2, "held").fill(job={"priority": "0"}):
        pod.waits("it is held")
    until(lambda: kube.node_annotation(node, "state") == "mixed")
    bridge.settle(8)

    def writes():
        methods = ("PATCH", "POST", "DELETE")
        return [bridge.metric("kubernetes_requests_total", method=each) for each in methods]

    before = writes()
    bridge.settle(12)
    assert writes() == before
