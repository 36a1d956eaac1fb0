"""When Slurm ends a job before its pod has stopped."""

import re

import pytest

from tests.e2e.harness.kube import IGNORES_SIGTERM
from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.core

WITH_FINALIZER = {"finalizers": ["e2e/keep"]}


def disruption(pod):
    """Wait until a pod made WITH_FINALIZER is deleted, and return the reason and message."""
    until(lambda: not pod.untouched(), 100)
    condition = pod.condition("DisruptionTarget")
    pod.patch({"metadata": {"finalizers": None}})
    assert condition["status"] == "True"
    assert pod.event(condition["reason"]) == condition["message"]
    return condition["reason"], condition["message"]


@pytest.mark.parametrize("failure", ["crash loop", "stuck in init"])
def test_scancel_deletes_a_pod_that_never_became_ready(bridge, pods, slurm, failure):
    bridge.start()
    if failure == "crash loop":
        pod = pods.create(script="exit 1", restartPolicy="Always", meta=WITH_FINALIZER)
        until(
            lambda: any(c["restartCount"] for c in pod.get()["status"].get("containerStatuses", []))
        )
    else:
        pod = pods.create(initContainers=[pods.container("init", "sleep 600")], meta=WITH_FINALIZER)
        until(lambda: "running" in str(pod.get()["status"].get("initContainerStatuses")))
    job_id = pod.job_id()

    slurm.cancel(job_id)

    assert disruption(pod) == (
        "SlurmJobCancelled",
        f"Slurm job {job_id} was cancelled (CANCELLED), so the pod is deleted.",
    )
    until(lambda: pod.get() is None)


def test_scancel_of_a_pending_job_deletes_the_pod(bridge, pods, slurm, name):
    bridge.start()
    pod = pods.create(job={"priority": "0"})
    job_id = until(pod.job_id)

    slurm.cancel(job_id)

    until(lambda: pod.get() is None)
    assert f"job {job_id} was cancelled" in pod.event("SlurmJobCancelled")
    assert slurm.ids(name, live=False) == [job_id]


def test_the_time_limit_ends_the_pod(bridge, pods, lab):
    bridge.start()
    pod = pods.create(job={"timelimit": "1"}, meta=WITH_FINALIZER)
    job_id = pod.running()

    lab.slurm.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+2")

    reason, message = disruption(pod)
    assert reason == "SlurmJobTimeout"
    assert re.search("reach(ed|es) its time limit", message)  # the bridge may learn of it in time


def test_a_suspended_job_loses_its_pod_and_is_then_released(bridge, pods, slurm, lab, pool, name):
    pool()
    bridge.start(partition=name)
    pod = pods.create(meta=WITH_FINALIZER)
    until(pod.node)
    job_id = pod.job_id()

    lab.slurm.run("scontrol", "suspend", str(job_id))

    assert disruption(pod)[0] == "SlurmJobSuspended"
    bridge.settle()
    assert slurm.state(job_id) == "SUSPENDED"
    pod.finish()
    until(lambda: slurm.state(job_id) == "CANCELLED")


def test_a_successor_waits_for_the_pod_whose_job_was_ended(bridge, pods, slurm, lab):
    bridge.start()
    victim = pods.create("victim", IGNORES_SIGTERM, terminationGracePeriodSeconds=8)
    victim_job = victim.running()
    successor = pods.create("successor")
    job_id = until(successor.job_id)

    slurm.cancel(victim_job)

    assert successor.waits("waits for an earlier pod on h1 to stop")["reason"] == "WaitingForNode"
    until(successor.node)
    assert victim.phase() in (None, "Failed")
    assert successor.job_id() == job_id


def test_no_bind_until_the_prolog_passes_and_a_new_job_if_it_fails(
    slurm_conf, bridge, pods, slurm, lab, name
):
    exit_code, prolog = lab.directory / f"etc/{name}.status", lab.directory / f"etc/{name}"
    prolog.write_text(f"""#!/bin/sh
        for _ in $(/bin/seq 600); do
            [ -s /etc/slurm/{exit_code.name} ] && exit "$(/bin/cat /etc/slurm/{exit_code.name})"
            /bin/sleep 0.1
        done""")
    prolog.chmod(0o755)
    slurm_conf(f"PrologSlurmctld=/etc/slurm/{name}")
    bridge.start()
    pod = pods.create()

    pod.waits("Slurm is preparing them")
    first = pod.job_id()
    assert slurm.job(first)["job_state"] == ["RUNNING", "CONFIGURING"]
    exit_code.write_text("1")
    pod.waits("before the pod was bound. Another will be requested.")
    assert pod.node() is None
    exit_code.write_text("0")

    assert pod.running() != first


def test_a_pod_outlives_the_partition_that_it_waited_in(slurm_conf, bridge, pods, name):
    slurm_conf(f"PartitionName={name} Nodes=h1")
    bridge.start()
    pod = pods.create(job={"partition": name, "priority": "0"})
    until(pod.job_id)

    slurm_conf("")

    pod.waits(f"Slurm has no partition '{name}'")
    pod.annotate({"partition": None, "priority": None})
    assert pod.running()
