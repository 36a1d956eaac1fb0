"""Slurm chooses among the nodes that Kubernetes allows, and each choice is checked."""

import pytest

from tests.e2e.harness.gangs import size
from tests.e2e.harness.waiting import until

TAINTED = {"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}}


def test_nodes_that_kubernetes_rules_out_are_excluded(bridge, pods, slurm, kube, pool, name):
    slurm_only, cordoned, tainted, unlabelled, full, good = nodes = pool(6)
    for node in set(nodes) - {unlabelled}:
        kube.patch_node(node, {"metadata": {"labels": {"disk": "ssd"}}})
    kube.call("DELETE", f"/api/v1/nodes/{slurm_only}")
    kube.patch_node(cordoned, {"spec": {"unschedulable": True}})
    kube.patch_node(tainted, {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})
    pods.create("agent", nodeName=full, schedulerName="other", resources={"requests": {"cpu": "8"}})
    bridge.start(partition=name)
    until(lambda: slurm.drain(cordoned))  # until then a job can start there, and is released

    pod = pods.create(nodeSelector={"disk": "ssd"})
    nowhere = pods.create("nowhere", nodeSelector={"disk": "tape"})

    assert until(pod.node) == good
    job = slurm.job(pod.job_id())
    assert (job["excluded_nodes"], job["required_nodes"]) == (f"{name}-n[1,3-5]", "")
    assert nowhere.waits("0 of 6")["message"] == (
        f"0 of 6 nodes in {name} can take it: 4 are outside the pod's nodeSelector; "
        "1 is cordoned; 1 is unknown to Kubernetes."
    )


def test_a_pending_job_follows_the_nodes(bridge, pods, slurm, kube, pool, name):
    first, _ = pool(2)
    bridge.start(partition=name)
    job_id = until(pods.create(job={"priority": "0"}).job_id)

    kube.patch_node(first, TAINTED)
    until(lambda: slurm.job(job_id)["excluded_nodes"] == first)
    kube.patch_node(first, {"spec": {"taints": []}})
    until(lambda: slurm.job(job_id)["excluded_nodes"] == "")

    assert slurm.ids(name, live=False) == [job_id]


def test_a_pending_job_survives_the_deletion_of_a_node_that_it_excludes(
    bridge, pods, slurm, kube, lab, pool, name
):
    removed, tainted, good = pool(3)
    kube.patch_node(removed, TAINTED)
    bridge.start(partition=name)
    pod = pods.create(job={"priority": "0"})
    until(pod.job_id)

    lab.slurm.run("scontrol", "delete", f"node={removed}")
    kube.patch_node(tainted, TAINTED)

    until(lambda: [job["excluded_nodes"] for job in slurm.jobs(name)] == [tainted])
    slurm.release(*slurm.ids(name))
    assert until(pod.node) == good


def test_a_node_may_have_another_name_in_slurm(bridge, pods, kube, lab, pool, name):
    (node,) = pool()
    alias = f"{node}.example.org"
    kube.call("DELETE", f"/api/v1/nodes/{node}")
    lab.kubernetes.add_nodes([alias], {"cpu": "8", "memory": "8Gi", "pods": "9"})
    kube.patch_node(alias, {"metadata": {"labels": {"slinky.slurm.net/slurm-nodename": node}}})
    bridge.start(partition=name)

    pod = pods.create()

    assert until(pod.node) == alias
    assert pod.get()["metadata"]["annotations"]["slinky.slurm.net/slurm-node"] == node
    assert until(lambda: kube.taints(alias))
    kube.call("DELETE", f"/api/v1/nodes/{alias}")


def test_a_job_on_a_node_at_max_pods_is_released(bridge, pods, slurm, kube, pool, name):
    (node,) = pool()
    kube.patch_node(node, {"status": {"allocatable": {"pods": "1"}}}, "/status")
    bridge.start(partition=name, foreignPodJobs=False)
    first = pods.create("first")
    until(first.node)

    second = pods.create("second")

    assert "at kubelet's maxPods" in second.event("SlurmJobReturned")
    second.waits("0 of 1 node")
    assert slurm.ids(name) == [first.job_id()]
    first.finish()
    assert until(second.node) == node


def test_a_refused_bind_moves_the_pod_to_another_node(bridge, pods, slurm, kube, pool, name):
    denied, good = pool(2)
    pod = pods.create()
    pod.deny_binds(f"object.target.name == '{denied}'")

    bridge.start(partition=name)

    assert until(pod.node) == good
    assert "not there" in pod.event("SlurmJobReturned")
    assert slurm.ids(name) == [pod.job_id()]


@pytest.mark.parametrize("foreign_pod_jobs", [True, False])
def test_no_pod_is_bound_that_kubelet_refuses(bridge, pods, kube, lab, foreign_pod_jobs):
    """Slurm thinks that the node is free, but an agent has most of it."""
    free = int(kube.node("h1")["status"]["allocatable"]["cpu"]) * 1000
    agent = pods.create(
        "agent", nodeName="h1", schedulerName="other", resources=size(f"{free - 500}m")
    )
    until(agent.logs)
    bridge.start(exclusive=False, foreignPodJobs=foreign_pod_jobs)

    fitting = [pods.create(f"p{number}", resources=size("400m")) for number in range(2)]
    large = pods.create("large", resources=size("600m"))
    windows = pods.create("windows", os={"name": "windows"})

    large.waits("1 is short of cpu in Kubernetes")
    windows.waits("1 is outside the pod's nodeSelector")
    until(lambda: foreign_pod_jobs or any(pod.events("SlurmJobReturned") for pod in fitting))
    until(lambda: sorted(pod.phase() for pod in fitting) == ["Pending", "Running"])
    large.delete()
    agent.delete()
    for pod in fitting:
        pod.running()
