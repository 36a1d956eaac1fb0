"""Each side sees the state that the other has for a node."""

import pytest

from tests.e2e.harness.waiting import until


def cordon(kube, node, *, on=True):
    kube.patch_node(node, {"spec": {"unschedulable": on}})


def ready(kube, node, status):
    kube.patch_node(
        node, {"status": {"conditions": [{"type": "Ready", "status": status}]}}, "/status"
    )


@pytest.mark.core
def test_a_cordon_drains_a_hybrid_node_and_its_pod_stays(bridge, pods, slurm, kube, lab):
    bridge.start()
    pod = pods.create()
    pod.running()

    cordon(kube, "h1")
    try:
        assert until(lambda: slurm.drain("h1")).endswith(": cordoned in Kubernetes")
        until(lambda: "drain" in kube.node_annotation("h1", "state"))
    finally:
        cordon(kube, "h1", on=False)

    until(lambda: slurm.drain("h1") is None)
    until(lambda: "NOT_RESPONDING" not in slurm.node("h1")["state"])
    assert (slurm.state(pod.job_id()), pod.untouched()) == ("RUNNING", True)


def test_a_node_that_is_not_ready_is_drained_until_it_is_even_across_a_restart(
    bridge, pods, slurm, kube, pool, name
):
    (node,) = pool()
    bridge.start(partition=name)

    ready(kube, node, "Unknown")
    assert until(lambda: slurm.drain(node)).endswith(": not Ready in Kubernetes")
    bridge.stop()
    ready(kube, node, "True")
    bridge.start()

    assert until(pods.create().node) == node


@pytest.mark.parametrize("first", ["admin", "bridge"])
def test_an_admins_drain_outlasts_a_cordon(bridge, slurm, kube, lab, pool, name, first):
    node, control = pool(2)
    bridge.start(partition=name)
    if first == "bridge":
        cordon(kube, node)
        until(lambda: slurm.drain(node))
    lab.slurm.run("scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=bad fan")

    for on in (True, False):
        cordon(kube, node, on=on)
        cordon(kube, control, on=on)
        until(lambda on=on: bool(slurm.drain(control)) == on)

    until(lambda: kube.node_annotation(node, "reason") == "bad fan")
    assert (slurm.drain(node), kube.node_annotation(node, "state")) == ("bad fan", "idle+drain")


def test_a_node_that_goes_down_under_our_drain_returns_to_service_as_it_would_have(
    slurm_conf, bridge, slurm, kube, lab
):
    slurm_conf("ReturnToService=1\nSlurmdTimeout=9")
    bridge.start()
    cordon(kube, "h1")
    try:
        until(lambda: slurm.drain("h1"))
        lab.daemons["slurmd"].pause()
        until(lambda: slurm.node("h1")["reason"] == "Not responding", 120)
    finally:
        lab.daemons["slurmd"].resume()
        cordon(kube, "h1", on=False)

    until(lambda: slurm.node("h1")["state"] == ["IDLE"], 90)


def test_draining_can_be_turned_off(bridge, slurm, kube, pool, name):
    (node,) = pool()
    cordon(kube, node)
    bridge.start(partition=name)
    until(lambda: slurm.drain(node))
    bridge.stop()

    bridge.start(drainNodes=False)

    until(lambda: slurm.drain(node) is None)


def test_a_node_with_another_name_in_slurm_is_registered_tainted_bound_and_drained(
    bridge, pods, slurm, kube, labelled_node, name
):
    alias = f"{name}-alias"
    node = labelled_node(labels={"slinky.slurm.net/slurm-nodename": alias})
    bridge.start()
    pod = pods.create()

    assert until(pod.node) == node
    cordon(kube, node)

    assert until(lambda: slurm.drain(alias))
    assert (slurm.job(pod.job_id())["nodes"], slurm.node(node)) == (alias, None)
    assert kube.taints(node)
    until(lambda: "cordoned" in kube.node_annotation(node, "reason"))


@pytest.mark.core
def test_a_node_shows_what_native_jobs_use_and_is_written_only_on_change(
    bridge, pods, slurm, kube, sbatch, lab, name
):
    native = int(
        lab.slurm.run(
            "sbatch", "--parsable", f"-J{name}", "-o/dev/null", "--mem=100", "--wrap=sleep 600"
        )
    )
    until(lambda: slurm.state(native) == "RUNNING")
    bridge.start(exclusive=False)
    pods.create().running()

    until(lambda: kube.node_annotation("h1", "state") == "allocated")
    assert kube.node_annotation("h1", "native-use") == "cpu=1,memory=100Mi,gpu=0"
    patches = bridge.metric("kubernetes_requests_total", method="PATCH")
    bridge.settle(1, "GET nodes")
    bridge.settle(1)
    assert bridge.metric("kubernetes_requests_total", method="PATCH") == patches
