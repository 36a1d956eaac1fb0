"""Pods stop ahead of their job's end, and successors wait for those that have not."""

from pathlib import Path

import pytest

from tests.e2e.harness.kube import IGNORES_SIGTERM, JOB
from tests.e2e.harness.waiting import until
from tests.e2e.test_job_termination import WITH_FINALIZER, disruption

PROLOG = Path(__file__).parents[2] / "examples/slurm/prolog.sh"
TIERS = """
    PreemptType=preempt/partition_prio
    PreemptMode=CANCEL
    PartitionName=low Nodes={nodes} PriorityTier=1 GraceTime={grace}
    PartitionName=high Nodes={nodes} PriorityTier=5 PreemptMode=OFF
"""


def test_a_pod_has_its_grace_period_before_the_time_limit(bridge, pods, slurm, lab):
    bridge.start()
    pod = pods.create(
        script=IGNORES_SIGTERM,
        job={"timelimit": "9"},
        meta=WITH_FINALIZER,
        terminationGracePeriodSeconds=4,
    )
    job_id = pod.running()
    bridge.stop()  # a running job is read again only once a minute
    lab.slurm.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+20")
    bridge.start()

    reason, message = disruption(pod)

    assert (reason, "reaches its time limit at" in message) == ("SlurmJobTimeout", True)
    until(lambda: slurm.state(job_id) == "CANCELLED")  # released, where Slurm would say TIMEOUT


def test_a_preempted_pod_stops_within_the_grace_time(slurm_conf, bridge, pods, slurm, sbatch):
    slurm_conf(TIERS.format(nodes="h1", grace=120))
    bridge.start(partition="low")
    pod = pods.create(meta=WITH_FINALIZER)
    pod.running()

    native = sbatch("--partition=high")

    reason, message = disruption(pod)
    assert (reason, "is being preempted" in message) == ("SlurmJobPreempted", True)
    until(lambda: slurm.state(native) == "RUNNING")


def test_a_pod_that_preempts_a_native_job_waits_for_it(slurm_conf, bridge, pods, slurm, sbatch):
    slurm_conf(TIERS.format(nodes="h1", grace=0))
    native = sbatch("--partition=low")
    until(lambda: slurm.state(native) == "RUNNING")
    bridge.start(partition="high")

    until(pods.create().node)

    assert slurm.job(native)["job_state"] == ["PREEMPTED"]  # and no longer COMPLETING


@pytest.mark.core
def test_the_prolog_holds_a_native_successor_and_lets_jobs_start_with_no_bridge(
    slurm_conf, bridge, pods, slurm, sbatch, lab, name
):
    bridge.start()
    script = PROLOG.read_text().replace("slurm-bridge.example.org:8080", bridge.address)
    (prolog := lab.directory / f"etc/{name}").write_text(script)
    prolog.chmod(0o755)
    slurm_conf(f"Prolog=/etc/slurm/{name}")
    pod = pods.create(script=IGNORES_SIGTERM, terminationGracePeriodSeconds=8)
    job_id, began = pod.running(), lab.directory / f"etc/{name}.began"
    touch = f"echo >> /etc/slurm/{began.name}"
    sbatch(script=touch)

    slurm.cancel(job_id)

    until(began.exists, 60)
    assert pod.phase() in (None, "Failed")
    bridge.stop()
    sbatch(script=touch)
    until(lambda: began.read_text() == "\n\n")


def test_an_external_node_that_a_signal_left_not_responding_is_recreated(
    bridge, pods, slurm, lab, labelled_node
):
    node = labelled_node()
    bridge.start()
    pod = pods.create()
    until(pod.node)

    lab.slurm.run("scontrol", "suspend", str(pod.job_id()))

    until(lambda: "NOT_RESPONDING" in slurm.node(node)["state"] and not pod.untouched())
    pod.finish("Failed")
    assert until(pods.create("next").node, 60) == node
    assert bridge.metric("node_changes_total", action="delete") == 1


def test_a_jobs_failure_policy_can_ignore_our_disruptions(bridge, pods, slurm):
    bridge.start()
    rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    template = pods.manifest(IGNORES_SIGTERM, terminationGracePeriodSeconds=1)
    pods.object(
        JOB, "job", {"backoffLimit": 0, "podFailurePolicy": {"rules": [rule]}, "template": template}
    )
    (first,) = pods.listed(1)

    slurm.cancel(first.running())

    until(lambda: first.get() is None)
    (second,) = pods.listed(1)
    assert second.running()


@pytest.mark.old_slurm
def test_a_batch_placeholder_that_an_admin_requeues_loses_its_pod(bridge, pods, slurm, lab):
    bridge.start()
    pod = pods.create(meta=WITH_FINALIZER)
    job_id = pod.running()

    lab.slurm.run(
        "sh", "-c", f"scontrol update JobId={job_id} Requeue=1; scontrol requeue {job_id}"
    )

    assert "was put back in the queue" in disruption(pod)[1]
    until(lambda: slurm.state(job_id) == "CANCELLED")
