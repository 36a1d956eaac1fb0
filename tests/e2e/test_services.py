"""Services on the university site, whose QOS limit the time of every job."""

import pytest

from tests.e2e.harness.kube import DEPLOYMENT, EXITS_ON_SIGTERM
from tests.e2e.harness.tools import ROOT
from tests.e2e.harness.waiting import until

STATEFUL_SET = ("apps", "v1", "StatefulSet")
BUDGET = ("policy", "v1", "PodDisruptionBudget")


def service(pods, kind, name, budget=None, **options):
    selector = {"matchLabels": {"app": name}}
    template = pods.manifest(meta={"labels": {"app": name}}, restartPolicy="Always", **options)
    parallel = {"podManagementPolicy": "Parallel"} if kind == STATEFUL_SET else {}
    pods.object(kind, name, {"replicas": 2, "selector": selector, "template": template, **parallel})
    if budget:
        pods.object(BUDGET, name, {"selector": selector, **budget})
    return pods.listed(2, labelSelector=f"app={name}")


def make_ready(replicas):
    """Stand in for the kubelet of a node that has none."""
    for pod in replicas:
        until(pod.node)
        conditions = [*pod.get()["status"]["conditions"], {"type": "Ready", "status": "True"}]
        status = {"phase": "Running", "conditions": conditions}
        pod.kube.call("PATCH", f"{pod.path}/status", {"status": status})


def serving(pods, name):
    """The UIDs of the replicas that are ready, and have not been told to stop."""
    found = pods.kube.call("GET", f"{pods.path}/pods", params={"labelSelector": f"app={name}"})
    return {
        each["metadata"]["uid"]
        for each in found["items"]
        if "deletionTimestamp" not in each["metadata"]
        for condition in each["status"].get("conditions", ())
        if (condition["type"], condition["status"]) == ("Ready", "True")
    }


def test_replicas_are_replaced_in_turn_ahead_of_max_wall_and_the_limit_beats_a_budget(
    university, bridge, pods, pool, name
):
    pool()
    university.limit(university.standard, MaxWall=2)
    university.limit(university.debug, MaxWall=1)
    bridge.start(exclusive=False)
    probe = {"exec": {"command": ["true"]}, "initialDelaySeconds": 2, "periodSeconds": 1}
    probe["timeoutSeconds"] = 30
    slow = [{**pods.container("main", EXITS_ON_SIGTERM), "readinessProbe": probe}]
    store = service(pods, STATEFUL_SET, "store", {"maxUnavailable": 1}, containers=slow)
    elsewhere = {"qos": university.debug, "partition": name}
    strict = service(pods, DEPLOYMENT, "strict", {"maxUnavailable": 0}, job=elsewhere)
    make_ready(strict)
    old = {pod.uid for pod in store}
    until(lambda: serving(pods, "store") == old, 60)

    def all_replaced():
        now = serving(pods, "store")
        assert now, "no replica serves"
        return len(now - old) == 2

    until(all_replaced, 150)

    for pod in store:
        assert "ahead of its time limit" in pod.event("Rotated")
        assert pod.events("SlurmJobTimeout") == []
    assert bridge.metric("pods_deleted_total", state="ROTATED") >= 2
    for pod in strict:
        assert "reaches its time limit" in pod.event("SlurmJobTimeout")
    blocked = " ".join(message for pod in strict for message in pod.events("RotationBlocked"))
    assert "would violate the pod's disruption budget" in blocked


@pytest.mark.flux
def test_a_replica_is_rotated_on_flux(flux, bridge, pods):
    bridge.start()
    replicas = service(pods, DEPLOYMENT, "web", job={"timelimit": "1"})

    make_ready(replicas)

    (message,) = until(lambda: [text for pod in replicas for text in pod.events("Rotated")], 60)
    assert "on Flux job" in message
    assert sum(pod.untouched() for pod in replicas) == 1


def test_the_examples_start_under_a_qos_with_a_max_wall(
    university, bridge, pods, pool, kube, slurm, name
):
    pool()
    bridge.start(partition=name, schedulerName="slurm-bridge", instanceName=name)

    for example in ("deployment", "statefulset"):
        kube.kubectl("apply", "-n", name, "-f", ROOT / f"examples/owners/{example}.yaml")

    for pod in pods.listed(4):
        until(pod.node)
    assert [job["time_limit"]["number"] for job in slurm.jobs(name)] == [24 * 60] * 4
