"""From a pod's creation to the release of its job."""

import re
import time
from datetime import datetime

import pytest

from tests.e2e.harness.kube import IGNORES_SIGTERM
from tests.e2e.harness.slurm import OLD
from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.core

HELD = {"priority": "0"}


def test_a_pod_runs_on_its_jobs_node_and_releases_it(bridge, pods, slurm, name):
    bridge.start()
    pod = pods.create("hello", "echo up and away", job={"timelimit": "5"})

    until(lambda: pod.phase() == "Succeeded", 90)
    job_id = pod.job_id()
    until(lambda: slurm.state(job_id) == "CANCELLED")

    job, metadata = slurm.job(job_id), pod.get()["metadata"]
    assert pod.logs() == "up and away\n"
    assert job["name"] == f"{name}/hello"
    assert ("EXTERNAL_JOB" in job["flags"]) != OLD
    assert metadata["annotations"]["slinky.slurm.net/slurm-node"] == job["nodes"]
    end = datetime.fromisoformat(metadata["annotations"]["slurm-bridge/end-time"])
    assert end.timestamp() == job["start_time"]["number"] + 300
    assert "finalizers" not in metadata
    assert f"Slurm job {job_id}, which ends at" in pod.event("Scheduled")
    assert slurm.ids(name, live=False) == [job_id]


def test_a_pod_queues_behind_a_native_job_and_says_so(bridge, pods, slurm, kube, sbatch, lab, name):
    native = sbatch("--time=30")
    until(lambda: slurm.state(native) == "RUNNING")
    bridge.start()
    pod = pods.create()

    assert pod.waits("UTC")["reason"] == "Unschedulable"
    job_id, end = pod.job_id(), slurm.job(native)["end_time"]["number"]
    start = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(end))
    message = (
        f"Slurm job {job_id} is queued in slurm-bridge: no suitable node is free (Resources). "
        f"Expected start: {start}."
    )
    until(lambda: message in pod.events("Waiting"))
    described = kube.kubectl("describe", "pod", "--namespace", name, "pod")
    assert re.search(rf"^Message: +{re.escape(message)}$", described, re.MULTILINE)
    assert f"slurm-jobid={job_id}" in described
    assert f"{name}/pod PD" in lab.slurm.run("squeue", "--format=%j %t")
    assert pod.node() is None

    slurm.cancel(native)
    assert pod.running() == job_id
    assert "message" not in pod.get()["status"]
    assert bridge.metric("fast_path_misses_total") == 0


def test_the_job_is_held_while_a_pod_ignores_sigterm(bridge, pods, slurm, sbatch):
    bridge.start()
    # The finalizer keeps the last status for the test to read.
    pod = pods.create(
        script=IGNORES_SIGTERM, terminationGracePeriodSeconds=6, meta={"finalizers": ["e2e/keep"]}
    )
    job_id = pod.running()
    native = sbatch()
    deleted_at = time.time()
    pod.delete()

    until(lambda: slurm.state(native) == "RUNNING")

    ended = pod.get()["status"]["containerStatuses"][0]["state"]["terminated"]
    pod.patch({"metadata": {"finalizers": None}})
    stopped_at = datetime.fromisoformat(ended["finishedAt"]).timestamp()
    assert ended["exitCode"] == 137
    assert stopped_at >= int(deleted_at) + 5
    assert slurm.job(job_id)["end_time"]["number"] >= stopped_at


def test_a_forced_delete_holds_the_job_for_the_grace_period(bridge, pods, slurm):
    bridge.start()
    pod = pods.create(script=IGNORES_SIGTERM, terminationGracePeriodSeconds=3)
    job_id = pod.running()
    deleted_at = time.monotonic()
    pod.delete(grace=0)

    until(lambda: slurm.state(job_id) == "CANCELLED")

    assert time.monotonic() - deleted_at >= 3 + 5


def test_a_held_job_is_bound_as_soon_as_it_is_released(bridge, pods, slurm):
    bridge.start()
    pod = pods.create(job=HELD)
    condition = pod.waits("scontrol release")
    job_id = pod.job_id()
    assert condition["reason"] == "WaitingForSlurm"  # so no autoscaler buys a node
    bridge.settle(4, "GET job")  # by now the job is read only every few seconds
    slurm.release(job_id)
    until(lambda: slurm.state(job_id) == "RUNNING", 90)

    bridge.settle(6)  # a second and a half of polls, however slow the machine

    assert pod.node()


def test_a_pod_made_again_under_its_name_gets_a_new_job(bridge, pods, slurm, name):
    bridge.start()
    first = pods.create()
    old = first.running()
    first.delete(grace=0)
    second = pods.create()

    until(second.node)

    assert second.job_id() not in (0, old)
    until(lambda: slurm.ids(name) == [second.job_id()])


def test_no_job_until_the_last_gate_is_gone(bridge, pods, slurm, name):
    bridge.start()
    pod = pods.create(schedulingGates=[{"name": "e2e/one"}, {"name": "e2e/two"}])
    assert pod.waits("gone: e2e/one, e2e/two.")["reason"] == "SchedulingGated"
    pod.patch({"spec": {"schedulingGates": [{"name": "e2e/two"}]}})
    pod.waits("gone: e2e/two.")
    assert slurm.ids(name, live=False) == []

    pod.patch({"spec": {"schedulingGates": None}})

    assert [pod.running()] == slurm.ids(name)


def test_deleting_a_waiting_pod_cancels_its_job_at_once(bridge, pods, slurm):
    bridge.start()
    pod = pods.create(job=HELD, terminationGracePeriodSeconds=3600)
    job_id = until(pod.job_id)

    pod.delete()

    until(lambda: slurm.state(job_id) == "CANCELLED")


def test_other_schedulers_pods_are_left_alone(bridge, pods, slurm, name):
    bridge.start(schedulerName=[name, f"{name}-too"])
    foreign = pods.create("foreign", schedulerName=f"{name}-not")
    ours = pods.create("ours", schedulerName=f"{name}-too")

    until(ours.node)

    assert slurm.ids(name) == [ours.job_id()]
    assert foreign.get()["status"].get("conditions", []) == []
