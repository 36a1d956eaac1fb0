"""Migrating from SchedMD's slurm-bridge, and uninstalling."""

import json
import subprocess

from tests.e2e.harness.kube import EXTERNAL, JOB_LABEL
from tests.e2e.harness.waiting import until


def test_running_jobs_are_taken_over_with_no_restart(bridge, pods, slurm, kube, lab, pool, name):
    """The test creates the jobs, labels and finalizers that SchedMD's source code would."""
    (node,) = pool()
    kube.patch_node(
        node,
        {
            "metadata": {
                "labels": {EXTERNAL: "true"},
                "annotations": {f"{EXTERNAL}-partitions": name},
            }
        },
    )

    def job(*names, **fields):
        comment = json.dumps({"pods": [f"{name}/{each}" for each in names]})
        return slurm.submit(admin_comment=comment, partition=name, **fields)

    def pod(pod_name, job_id, **spec):
        meta = {
            "labels": {JOB_LABEL: str(job_id)},
            "finalizers": ["scheduler.slinky.slurm.net/finalizer"],
        }
        return pods.create(pod_name, meta=meta, **spec)

    single_job, gang_job = job("single"), job("a", "b", cpus_per_task=2)
    queued_job, other_clusters = job("queued", hold=True), job("single", hold=True)
    until(lambda: slurm.state(single_job) == slurm.state(gang_job) == "RUNNING")
    single, queued = pod("single", single_job, nodeName=node), pod("queued", queued_job)
    gang = [pod(each, gang_job, nodeName=node) for each in "ab"]

    bridge.start(takeOver=True, partition=name)

    until(queued.node)
    until(lambda: slurm.ids(name) == [single_job, gang_job, queued.job_id()])
    assert all(
        each.untouched() and "finalizers" not in each.get()["metadata"] for each in (single, *gang)
    )
    assert slurm.state(other_clusters) == "PENDING"
    until(lambda: bridge.metric("node_changes_total", action="adopt"))
    bridge.stop()
    bridge.start()
    for each in (single, gang[0]):
        each.finish()
    until(lambda: slurm.ids(name) == [gang_job, queued.job_id()])
    slurm.cancel(gang_job)
    until(lambda: not gang[1].untouched())


def test_the_jobs_and_gates_of_version_1_3_are_taken_over(
    bridge, pods, slurm, pool, slurm_conf, name
):
    """Its comments name pods by UID, and it makes a CompositePodGroup a heterogeneous job."""
    slurm_conf("", tuned=True)  # only the backfill scheduler starts that
    nodes = pool(2)
    gate, other_gate = {"name": "scheduler.slinky.slurm.net/registration"}, {"name": "a.io/hold"}
    finalizer = {"finalizers": ["scheduler.slinky.slurm.net/finalizer"]}
    gang = [pods.create(node, nodeName=node, meta=finalizer) for node in nodes]
    gated = pods.create("gated", schedulingGates=[gate])
    held = pods.create("held", schedulingGates=[other_gate, gate])

    def comment(*keys):
        listed = ",".join(f"{name}/{pod}/{uid}" for pod, uid in keys)
        return {"admin_comment": json.dumps({"pods": listed}), "partition": name}

    components = [
        slurm.placeholder(required_nodes=[node], **comment((node, pod.uid)))
        for node, pod in zip(nodes, gang, strict=True)
    ]
    gang_job = slurm.call("POST", "job/submit", {"jobs": components})["job_id"]
    held_job = slurm.submit(hold=True, **comment(("gated", gated.uid), ("gone", "uid")))
    other_clusters = slurm.submit(hold=True, **comment(("gated", "another-uid")))
    until(lambda: slurm.state(gang_job) == "RUNNING")

    bridge.start(takeOver=True, partition=name)

    until(gated.node)
    until(lambda: slurm.state(held_job) == "CANCELLED")
    assert [pod.job_id() for pod in gang] == [gang_job] * 2
    assert held.get()["spec"]["schedulingGates"] == [other_gate]
    bridge.stop()
    bridge.start()
    gang[0].finish()
    bridge.settle()
    assert gang[1].untouched()
    assert [slurm.state(each) for each in (gang_job, other_clusters)] == ["RUNNING", "PENDING"]
    gang[1].finish()
    until(lambda: {slurm.state(each) for each in (gang_job, gang_job + 1)} == {"CANCELLED"})


def test_uninstall_removes_jobs_nodes_drains_and_taints(
    bridge, pods, slurm, kube, pool, labelled_node, name
):
    def uninstall(*options):
        command = [
            *bridge.command,
            "uninstall",
            "--config",
            bridge.directory / "config.yaml",
            *options,
        ]
        return subprocess.run(command, env=bridge.env, capture_output=True, text=True, timeout=100)

    registered, (cordoned,) = labelled_node(), pool()
    kube.patch_node(cordoned, {"spec": {"unschedulable": True}})
    bridge.start(leaderElection=True)
    running, queued = pods.create("running"), pods.create("queued", job={"priority": "0"})
    until(lambda: running.node() and queued.job_id() and slurm.drain(cordoned))
    assert "Stop every replica first" in uninstall().stderr
    bridge.stop()
    assert f"1 pod would be left running with no Slurm job: {name}/running." in uninstall().stderr
    running.finish()

    planned = uninstall("--dry-run").stdout

    for action in (
        f"cancel Slurm job {queued.job_id()}",
        f"delete {registered}",
        f"undrain {cordoned}",
    ):
        assert f"Would {action}" in planned
    assert len(slurm.ids(name)) == 2
    assert uninstall().returncode == 0
    assert (slurm.ids(name), slurm.node(registered), slurm.drain(cordoned)) == ([], None, None)
    assert not any(
        kube.taints(each) or kube.node_annotation(each, "state") for each in ("h1", registered)
    )
    assert queued.untouched()
    assert uninstall().stdout.endswith(f"  Pod {name}/queued\nNothing is left to remove.\n")
