"""A gang releases nodes while its other members run on."""

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.kube import JOB
from tests.e2e.harness.waiting import until
from tests.e2e.test_gang_lifecycle import gang_job
from tests.e2e.test_upgrade import released  # noqa: F401


def held_by(slurm, job_id):
    return {each["name"] for each in slurm.job(job_id)["job_resources"]["nodes"]["allocation"]}


def start_on_registered_nodes(bridge, slurm, labelled_node, count):
    nodes = [labelled_node() for _ in range(count)]
    bridge.start(gangHoldSeconds=0)
    until(lambda: all(map(slurm.node, nodes)))


@pytest.mark.parametrize("released", ["2a7ce1e"], indirect=True)
def test_a_job_shrinks_on_external_nodes_and_survives_a_rollback(
    released, bridge, pods, kube, slurm, labelled_node  # noqa: F811
):  # fmt: skip
    start_on_registered_nodes(bridge, slurm, labelled_node, 3)
    gang_job(pods, 3)
    first, second, third = members = pods.listed(3)
    bound(members)
    job_id, (finished, kept, surplus) = shared_job_id(members), (pod.node() for pod in members)
    waiting = pods.create("waiting", resources=size(8))
    until(waiting.job_id)

    first.finish()

    assert until(waiting.node) == finished
    assert f"Slurm job {job_id} released {finished}" in first.event("SlurmJobShrunk")
    assert bridge.metric("nodes_released_total") == 1
    assert held_by(slurm, job_id) == {kept, surplus}

    bridge.stop()
    kube.call("PATCH", f"{pods.url(JOB)}/job", {"spec": {"parallelism": 2, "completions": 2}})
    until(lambda: not third.untouched())
    bridge.start()
    bridge.settle()
    assert held_by(slurm, job_id) == {kept, surplus}
    third.finish("Failed")
    until(lambda: held_by(slurm, job_id) == {kept})
    until(lambda: {*slurm.node(surplus)["state"]} <= {"IDLE", "EXTERNAL", "DYNAMIC_NORM"})

    jobs = slurm.ids(pods.namespace)
    bridge.stop()
    bridge.start(command=released)
    until(lambda: bridge.metric("jobs") == len(jobs))
    bridge.settle()
    assert (second.untouched(), second.job_id(), slurm.ids(pods.namespace)) == (True, job_id, jobs)
    second.finish()
    until(lambda: slurm.state(job_id) == "CANCELLED")


def test_a_gang_stops_when_a_members_node_goes_down(bridge, pods, slurm, labelled_node):
    start_on_registered_nodes(bridge, slurm, labelled_node, 2)
    members = Gang(pods, 2).fill(resources=size(8))
    bound(members)
    job_id = shared_job_id(members)

    slurm.call("POST", f"node/{members[0].node()}", {"state": ["DOWN"], "reason": "broken"})

    for pod in members:
        assert f"job {job_id} lost its node" in pod.event("SlurmJobNodeFail")
    assert (slurm.state(job_id), held_by(slurm, job_id)) == ("RUNNING", {members[1].node()})
    for pod in members:
        pod.finish("Failed")
    until(lambda: slurm.ids(pods.namespace) == [])


def test_a_node_with_slurmd_goes_to_a_native_job(bridge, pods, slurm, lab, pool, sbatch, name):
    (external,) = pool()
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", f"Nodes=h1,{external}")
    bridge.start(partition=name, gangHoldSeconds=0, exclusive=False)
    # Only the member on h1 has a kubelet, and so only it finishes.
    members = Gang(pods, 2).fill(script="true", annotations={"slurm-bridge/spread": "true"})
    bound(members)
    job_id = shared_job_id(members)

    native = sbatch()

    until(lambda: slurm.state(native) == "RUNNING")
    assert (slurm.state(job_id), held_by(slurm, job_id)) == ("RUNNING", {external})
    assert all(pod.untouched() for pod in members)


@pytest.mark.parametrize("asked_by", ["the job", "the partition"])
def test_an_exclusive_job_keeps_its_nodes_and_leaves_them_usable(
    bridge, pods, slurm, lab, pool, name, asked_by
):
    """Had it shrunk, Slurm would not start the second of the later pods for minutes."""
    (external,), by_job = pool(), asked_by == "the job"
    options = (f"Nodes=h1,{external}", f"OverSubscribe={'NO' if by_job else 'EXCLUSIVE'}")
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", *options)
    bridge.start(partition=name, gangHoldSeconds=0, exclusive=by_job)
    members = Gang(pods, 2).fill(script="true", annotations={"slurm-bridge/spread": "true"})
    bound(members)
    job_id = shared_job_id(members)

    until(lambda: any(pod.phase() == "Succeeded" for pod in members), 90)
    bridge.settle()

    assert held_by(slurm, job_id) == {"h1", external}
    next(pod for pod in members if pod.node() == external).finish()
    for number in range(2):
        pod = pods.create(f"later-{number}", "true", nodeSelector={"kubernetes.io/hostname": "h1"})
        until(lambda: pod.phase() == "Succeeded", 60)  # noqa: B023
