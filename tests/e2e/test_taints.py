"""Taints follow Slurm's nodes, and harm nothing that is not ours."""

import json

import pytest

from tests.e2e.harness.kube import TAINT
from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.core


def test_installing_evicts_no_running_pod(bridge, pods, kube, lab, name):
    existing = pods.create(nodeName="h1", schedulerName="default-scheduler")
    existing.running()

    bridge.start()

    assert until(lambda: kube.taints("h1")) == {f"{TAINT}={name}:NoSchedule"}
    assert pods.create("newcomer").running()
    assert existing.untouched()
    assert existing.phase() == "Running"


def test_a_node_that_slurm_does_not_know_is_left_alone(bridge, pods, kube, lab, name):
    master, log = f"{name}-master", lab.daemons["slurmctld"].log
    lab.kubernetes.add_nodes([master], {"cpu": "8", "memory": "8Gi", "pods": "9"})
    earlier = len(log.read_text())

    bridge.start()
    pods.create().running()
    until(lambda: kube.taints("h1"))
    bridge.settle()

    assert kube.taints(master) == set()
    assert "error" not in log.read_text()[earlier:]
    assert bridge.calls("GET node") == 0
    kube.call("DELETE", f"/api/v1/nodes/{master}")


def test_a_node_that_leaves_slurm_loses_only_our_taint(bridge, kube, lab, pool, name):
    leaver, stayer = pool(2)
    kube.patch_node(leaver, {"spec": {"taints": [{"key": "site", "effect": "NoSchedule"}]}})
    bridge.start()
    until(lambda: len(kube.taints(leaver)) == 2)

    lab.slurm.run("scontrol", "delete", f"node={leaver}")

    until(lambda: kube.taints(leaver) == {"site=:NoSchedule"})
    assert "slurm-bridge/tainted-by" not in kube.node(leaver)["metadata"].get("annotations", {})
    assert kube.taints(stayer) == {f"{TAINT}={name}:NoSchedule"}


def test_an_empty_node_list_removes_no_taint(bridge, kube, proxy):
    bridge.start(slurmRestApi=proxy.url)
    taints = until(lambda: kube.taints("h1"))

    empty = (200, json.dumps({"nodes": []}).encode())
    proxy.rule = lambda method, path, forward: empty if path.endswith("/nodes/") else forward()

    until(lambda: bridge.calls("GET node"))
    bridge.settle(1)
    assert kube.taints("h1") == taints


def test_two_instances_keep_to_their_own_partitions(bridges, pods, kube, slurm, pool, name):
    (node,) = pool()
    bridges(f"{name}-other").start(allowedPartitions="slurm-bridge")
    until(lambda: kube.taints("h1"))
    assert kube.taints(node) == set()

    bridges(name).start()

    assert until(lambda: kube.taints(node)) == {f"{TAINT}={name}:NoSchedule"}
    pods.create().waits("1 is reserved for another slurm-bridge")
    assert kube.taints("h1") == {f"{TAINT}={name}-other:NoSchedule"}


def test_no_execute_spares_our_own_pods(bridge, pods, kube, pool, name):
    (node,) = pool()
    bridge.start(partition=name, allowedPartitions=name)
    earlier = pods.create("earlier")
    until(earlier.node)
    foreign = pods.create("foreign", nodeName=node, schedulerName="default-scheduler")
    bridge.stop()

    bridge.start(taintEffect="NoExecute")

    until(lambda: kube.taints(node) == {f"{TAINT}={name}:NoExecute"})
    later = pods.create("later")
    until(later.node)
    for pod in (earlier, later):
        assert {"key": TAINT, "operator": "Exists"} in pod.get()["spec"]["tolerations"]
        assert pod.untouched()
    until(lambda: not foreign.untouched())


def test_start_up_names_daemon_sets_that_lack_the_toleration(bridge, pods, kube, name):
    for label, tolerations in (("bare", []), ("tolerant", [{"operator": "Exists"}])):
        spec = {
            "containers": [pods.container("main", "true")],
            "nodeSelector": {name: "nowhere"},
            "tolerations": tolerations,
        }
        labels = {"app": label}
        template = {"metadata": {"labels": labels}, "spec": spec}
        body = {"selector": {"matchLabels": labels}, "template": template}
        path = f"/apis/apps/v1/namespaces/{name}/daemonsets"
        kube.call("POST", path, {"metadata": {"name": label}, "spec": body})

    bridge.start()

    (record,) = until(lambda: [r for r in bridge.records() if "daemon_sets" in r])
    assert f"{name}/bare" in record["daemon_sets"]
    assert f"{name}/tolerant" not in record["daemon_sets"]
