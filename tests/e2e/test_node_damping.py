"""Nodes that Slurm powers down, and nodes that flap."""

import pytest

from tests.e2e.harness.waiting import until
from tests.e2e.test_node_state import cordon, ready

POWER_SAVING = (
    "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTimeout=1\nResumeTimeout=300\n"
    "SuspendTime=3600\nSlurmctldParameters=power_save_interval=1\n"
)


@pytest.fixture
def cloud_node(slurm_conf, lab, kube, name):
    """It is powered down, and no slurmd ever comes."""
    slurm_conf(POWER_SAVING)
    node = f"{name}-c1"
    lab.kubernetes.add_nodes([node], {"cpu": "8", "memory": "16Gi", "pods": "110"})
    fields = ("State=CLOUD", "NodeAddr=127.0.0.1", "Port=17002", "CPUs=8", "RealMemory=16000")
    lab.slurm.run("scontrol", "create", f"NodeName={node}", "Feature=simulated", *fields)
    yield node
    kube.call("DELETE", f"/api/v1/nodes/{node}")
    lab.slurm.run("sh", "-c", f"scancel --nodelist={node}; scontrol delete node={node}")


def test_a_node_that_is_off_is_not_drained_and_a_job_wakes_it(cloud_node, bridge, slurm, kube):
    ready(kube, cloud_node, "Unknown")
    bridge.start()
    until(lambda: "powered_down" in (kube.node_annotation(cloud_node, "state") or ""))

    for on in (True, False):  # an undrain marks it as not responding, which must not keep it off
        cordon(kube, cloud_node, on=on)
        until(lambda on=on: bool(slurm.drain(cloud_node)) == on)

    job = slurm.submit(partition="simulated")
    until(lambda: "POWERING_UP" in slurm.node(cloud_node)["state"])
    cordon(kube, cloud_node)
    until(lambda: "powering_up" in kube.node_annotation(cloud_node, "state"))

    assert (slurm.state(job), bridge.metric("node_changes_total")) == ("RUNNING", 2)
    slurm.cancel(job)


def test_our_drain_is_undone_when_the_node_powers_down(
    slurm_conf, bridge, slurm, kube, lab, labelled_node
):
    exempt = "SuspendExcParts=slurm-bridge,simulated"
    slurm_conf(POWER_SAVING.replace("3600", "1") + exempt)
    node = labelled_node()
    bridge.start()
    until(lambda: slurm.node(node))
    ready(kube, node, "Unknown")
    until(lambda: slurm.drain(node))

    # State=POWER_DOWN would itself end the drain.
    lab.slurm.run("scontrol", "update", "SuspendExcParts=slurm-bridge")

    until(lambda: bridge.metric("node_changes_total", action="undrain"))
    assert slurm.drain(node) is None
    assert {"POWERING_DOWN", "POWERED_DOWN"} & {*slurm.node(node)["state"]}


def test_a_registered_node_that_slurm_powered_down_still_takes_a_pod(
    slurm_conf, bridge, slurm, pods, lab, labelled_node, admin
):
    slurm_conf(POWER_SAVING)
    node = labelled_node()
    bridge.start()
    until(lambda: slurm.node(node))
    assert "SuspendTime applies to external nodes" in admin.text("doctor")
    lab.slurm.run("scontrol", "update", f"NodeName={node}", "State=POWER_DOWN")
    until(lambda: "POWERED_DOWN" in slurm.node(node)["state"])

    assert until(pods.create().node, 60) == node


def test_five_flaps_cost_a_few_calls(bridge, slurm, kube, pool, name):
    (node,) = pool()
    bridge.start(partition=name)

    for number, status in enumerate(["False", "True"] * 5):
        ready(kube, node, status)
        if number < 3:  # the first recovery is not damped
            until(lambda status=status: bool(slurm.drain(node)) == (status == "False"))
        bridge.settle(1)

    assert (bridge.calls("POST node"), bridge.calls("GET node")) == (3, 6)
    assert slurm.drain(node)
