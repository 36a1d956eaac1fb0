"""A pod for a node that Slurm has powered down. No slurmd comes, so its job stays CONFIGURING."""

from tests.e2e.harness.waiting import until
from tests.e2e.test_node_damping import POWER_SAVING
from tests.e2e.test_node_state import ready


def test_a_pod_wakes_a_node_that_is_off_and_not_ready(
    slurm_conf, bridge, slurm, pods, kube, lab, pool, name
):
    slurm_conf(POWER_SAVING)
    (node,) = pool()
    lab.slurm.run("scontrol", "update", f"NodeName={node}", "State=POWER_DOWN")
    until(lambda: "POWERED_DOWN" in slurm.node(node)["state"])
    ready(kube, node, "Unknown")
    bridge.start(partition=name)

    pod = pods.create()

    pod.waits("has its nodes, and Slurm is preparing them")
    until(lambda: "POWERING_UP" in slurm.node(node)["state"])
    assert (slurm.job(pod.job_id())["nodes"], pod.node()) == (node, None)
