"""Labelled Kubernetes nodes become Slurm's external nodes."""

from tests.e2e.harness.gangs import size
from tests.e2e.harness.kube import EXTERNAL, TAINT
from tests.e2e.harness.waiting import until

PARTITIONS = f"{EXTERNAL}-partitions"
TOPOLOGY = "topology.slinky.slurm.net/spec"


def agent(pods, node, name="agent", **options):
    """A pod of another scheduler, such as a DaemonSet's."""
    options = {"restartPolicy": "Always", "resources": size("1500m", memory="1Gi"), **options}
    return pods.create(name, nodeName=node, schedulerName="other", **options)


def shape(slurm, name):
    node = slurm.node(name)
    return node and (node["cpus"], node["real_memory"], node["gres"])


def test_a_labelled_node_is_registered_minus_its_agents_requests_and_takes_pods(
    bridge, pods, slurm, kube, lab, labelled_node, name
):
    node = labelled_node(labels={"slurm-bridge/gpu-type": "h100"}, **{"nvidia.com/gpu": "4"})
    unlabelled = labelled_node(labels={EXTERNAL: "False"})
    kube.patch_node(
        node, {"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.9"}]}}, "/status"
    )
    agent(pods, node)
    agent(pods, node, "passing", restartPolicy="Never")
    pod = pods.create(resources=size(gpus=2))

    bridge.start()

    assert until(pod.node) == node
    assert shape(slurm, node) == (6, 15360, "gpu:h100:4")
    found = slurm.node(node)
    assert (found["address"], found["partitions"]) == ("127.0.0.9", ["simulated"])
    assert "+EXTERNAL" in lab.slurm.run("scontrol", "show", "node", node)
    assert until(lambda: kube.taints(node)) == {f"{TAINT}={name}:NoSchedule"}
    assert slurm.node(unlabelled) is None


def test_features_follow_their_annotation_while_a_pod_runs(
    bridge, pods, slurm, kube, labelled_node
):
    key = "feature.slinky.slurm.net/spec"
    plain, node = labelled_node(), labelled_node(annotations={key: "nvlink-ab, k8s/mig=on"})
    bridge.start()
    until(lambda: slurm.node(plain) and slurm.node(node))
    first = pods.create("first", job={"constraints": "nvlink-ab&k8s/mig=on"})
    assert until(first.node) == node

    kube.patch_node(node, {"metadata": {"annotations": {key: "nvlink-cd"}}})

    until(lambda: "nvlink-ab" not in slurm.node(node)["active_features"])
    assert until(pods.create("second", job={"constraints": "nvlink-cd"}).node) == node
    kube.patch_node(node, {"metadata": {"annotations": {key: None}}})
    until(lambda: slurm.node(node)["features"] == slurm.node(plain)["features"])
    assert (first.untouched(), slurm.drain(node)) == (True, None)


def test_when_the_label_goes_the_node_is_drained_awaited_and_deleted(
    bridge, pods, slurm, kube, labelled_node
):
    node = labelled_node()
    bridge.start()
    pod = pods.create()
    until(pod.node)
    staying = labelled_node()
    until(lambda: slurm.node(staying))
    held = pods.create(
        "held", job={"priority": "0"}, nodeSelector={"kubernetes.io/hostname": staying}
    )
    held_job = until(held.job_id)
    assert slurm.job(held_job)["excluded_nodes"] == node

    kube.patch_node(node, {"metadata": {"labels": {EXTERNAL: None}}})

    assert "no longer registered" in until(lambda: slurm.drain(node))
    bridge.settle()
    assert (slurm.state(pod.job_id()), pod.untouched()) == ("RUNNING", True)
    pod.finish()
    until(lambda: slurm.node(node) is None)
    until(lambda: not kube.taints(node) and not kube.node_annotation(node, "state"))
    held.annotate({"job-name": "new"})  # a job that still named the node could not be updated
    until(lambda: slurm.job(held_job)["name"] == "new")
    assert held.job_id() == held_job


def test_a_node_that_goes_while_the_bridge_is_down_is_deleted_and_no_other(
    bridge, slurm, kube, pool, labelled_node
):
    node, (unmanaged,) = labelled_node(), pool()
    bridge.start()
    until(lambda: slurm.node(node))
    bridge.stop()
    for each in (node, unmanaged):
        kube.call("DELETE", f"/api/v1/nodes/{each}")

    bridge.start()

    until(lambda: slurm.node(node) is None)
    bridge.settle()
    assert slurm.node(unmanaged)["state"][0] == "IDLE"
    assert slurm.drain(unmanaged) is None


def test_a_new_size_waits_for_the_nodes_jobs(bridge, pods, slurm, kube, lab, labelled_node):
    node = labelled_node()
    bridge.start()
    pod = pods.create()
    until(pod.node)
    features = ",".join([*slurm.node(node)["features"], "fast"])
    lab.slurm.run("scontrol", "update", f"NodeName={node}", f"AvailableFeatures={features}")

    agent(pods, node)
    kube.patch_node(node, {"status": {"allocatable": {"amd.com/gpu": "2"}}}, "/status")

    assert "to be registered again" in until(lambda: slurm.drain(node))
    assert (shape(slurm, node), pod.untouched()) == ((8, 16384, ""), True)
    pod.finish()
    until(lambda: shape(slurm, node) == (6, 15360, "gpu:amd:2"))
    assert slurm.drain(node) is None
    assert "fast" in slurm.node(node)["features"]
    assert [each["event"] for each in bridge.records()].count("untainted a node") == 0


def test_a_short_lived_pod_does_not_resize_the_node(bridge, pods, slurm, labelled_node):
    node = labelled_node()
    bridge.start(nodeSettleSeconds=30)
    until(lambda: slurm.node(node))

    short_lived = agent(pods, node)
    bridge.settle()
    short_lived.delete(0)

    bridge.settle()
    assert bridge.metric("node_changes_total") == 1
    assert shape(slurm, node) == (8, 16384, "")


def test_partitions_topology_and_address_follow_the_node(
    slurm_conf, bridge, slurm, kube, lab, labelled_node
):
    topology = lab.directory / "etc/topology.yaml"
    switches = "[{switch: top, children: 's[1-2]'}, {switch: s1, nodes: h1}, {switch: s2}]"
    topology.write_text(
        f"- {{topology: tree, cluster_default: true, tree: {{switches: {switches}}}}}\n"
    )
    try:
        slurm_conf("Nodeset=second Feature=second\nPartitionName=second Nodes=second")
        node = labelled_node(annotations={TOPOLOGY: " tree:s1\r\n"})
        bridge.start()
        assert until(lambda: slurm.node(node))["topology"].endswith(":s1")

        kube.patch_node(node, {"metadata": {"annotations": {TOPOLOGY: "tree:s2"}}})
        until(lambda: slurm.node(node)["topology"].endswith(":s2"))
        assert bridge.metric("node_changes_total", action="delete") == 0
        kube.patch_node(node, {"metadata": {"annotations": {PARTITIONS: "second, simulated"}}})
        until(lambda: {*(slurm.node(node) or {}).get("partitions", ())} == {"second", "simulated"})
        bridge.settle()
        assert bridge.metric("node_changes_total") == 5
    finally:
        topology.unlink()


def test_a_node_that_cannot_be_registered_says_why_and_stops_no_other(
    bridge, slurm, kube, labelled_node
):
    problems = {
        labelled_node(
            annotations={PARTITIONS: "simulated CPUs=999"}
        ): "write partitions, with commas",
        labelled_node(annotations={TOPOLOGY: 'a:b" Weight="9'}): "write TOPOLOGY:UNIT",
        labelled_node(annotations={PARTITIONS: "simulate"}): "(did you mean simulated?)",
        labelled_node(annotations={TOPOLOGY: "no:such"}): "topology configuration is not available",
        labelled_node(
            labels={"slinky.slurm.net/slurm-nodename": "ALL"}
        ): "Slurm takes no node 'ALL'",
    }
    unknown_gres = labelled_node(
        annotations={PARTITIONS: "slurm-bridge"}, **{"example.com/fpga": "1"}
    )

    bridge.start(gres={"example.com/fpga": "fpga"})

    for node, message in problems.items():
        assert message in until(lambda node=node: kube.node_annotation(node, "reason"))
        assert (kube.node_annotation(node, "state"), slurm.node(node)) == ("unregistered", None)
    assert "Is it in slurm.conf's GresTypes?" in until(
        lambda: kube.node_annotation(unknown_gres, "reason")
    )
    until(lambda: "GresTypes" in kube.kubectl("events", f"--for=node/{unknown_gres}"))
    bridge.settle()
    assert bridge.metric("node_changes_total") == 1


def test_another_instance_leaves_our_node_alone(bridges, bridge, slurm, kube, labelled_node, name):
    node = labelled_node()
    bridge.start()
    until(lambda: kube.taints(node))
    bridge.stop()
    kube.patch_node(
        node, {"metadata": {"labels": {EXTERNAL: None}}, "spec": {"unschedulable": True}}
    )

    other = bridges(f"{name}-b").start()

    other.settle()
    assert (other.metric("node_changes_total"), slurm.drain(node)) == (0, None)
    assert slurm.node(node)
