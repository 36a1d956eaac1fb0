"""A tenant's job is allocated as the tenant, and gets its admin_comment in a second call."""

import re

import pytest

from tests.e2e.harness.bridge import TRUSTED
from tests.e2e.harness.waiting import until

ALICE = {"user-id": "alice"}


def is_job_update(method, path):
    return method == "POST" and re.search(r"/job/\d+$", path)


def in_partition(slurm, name):
    jobs = slurm.call("GET", "jobs/")["jobs"]
    return sorted((job for job in jobs if job["partition"] == name), key=lambda j: j["job_id"])


def copy_of(slurm, job):
    """Submit a copy of the job, with only the fields that its user could set."""
    fields = {key: job[key] for key in ("partition", "name", "current_working_directory")}
    comment = "slurm-bridge is about to claim this job"
    return slurm.submit(**fields, argv=[job["command"]], comment=comment, user_id="alice")


@pytest.mark.parametrize("user", ["alice", "2001"])
def test_the_job_runs_as_the_tenant_and_survives_a_restart(bridge, pods, slurm, pool, name, user):
    pool()
    bridge.start(partition=name, tenants=TRUSTED)

    pod = pods.create(job={"user-id": user})
    until(pod.node)

    job = slurm.job(pod.job_id())
    assert (job["user_name"], job["group_name"], job["comment"]) == ("alice", "alice", "")
    assert (bridge.calls("POST job/allocate"), bridge.calls("POST job/submit")) == (1, 0)
    bridge.kill()
    bridge.start().settle()
    assert slurm.ids(name) == [job["job_id"]]


def test_an_unknown_user_gets_no_job_as_nobody(bridge, pods, slurm, pool, name):
    pool()
    bridge.start(partition=name, tenants=TRUSTED)

    pod = pods.create(job={"user-id": "nonesuch"})

    pod.waits("Slurm refused the job")
    assert {job["job_state"][0] for job in in_partition(slurm, name)} == {"CANCELLED"}
    assert not pod.node()


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_crash_before_the_comment_leaks_nothing_and_spares_a_copy(
    slurm_conf, bridge, pods, slurm, proxy, pool, name, forgotten
):
    if forgotten:  # so only accounting can tell which job was the first
        slurm_conf("MinJobAge=2")
    pool()
    bridge.start(partition=name, tenants=TRUSTED, slurmRestApi=proxy.url, sweepSeconds=2)
    proxy.rule = lambda method, path, forward: (
        bridge.kill() if is_job_update(method, path) else forward()
    )
    pod = pods.create(job=ALICE)
    until(lambda: bridge.process.poll() is not None)
    (left,) = in_partition(slurm, name)
    copy = copy_of(slurm, left)
    forged = copy_of(slurm, {**left, "command": left["command"].replace("/1/1", "/1/2")})
    until(lambda: slurm.state(forged) == "RUNNING")

    proxy.rule = proxy.pass_through
    bridge.start()

    until(pod.node)
    until(lambda: bridge.metric("jobs_released_total", cause="unclaimed"))
    if forgotten:
        until(lambda: left["job_id"] not in [j["job_id"] for j in in_partition(slurm, name)], 90)
    bridge.settle(2, "GET jobs")
    live = [j["job_id"] for j in in_partition(slurm, name) if j["job_state"] == ["RUNNING"]]
    assert live == [copy, forged, pod.job_id()]


@pytest.mark.parametrize("lost", ["the reply to the allocate", "the second call"])
def test_a_lost_message_leaves_one_job(bridge, pods, slurm, proxy, pool, name, lost):
    pool()
    bridge.start(partition=name, tenants=TRUSTED, slurmRestApi=proxy.url)

    def lose_one(method, path, forward):
        if not (path.endswith("/allocate") if "reply" in lost else is_job_update(method, path)):
            return forward()
        proxy.rule = proxy.pass_through
        return forward() and None if "reply" in lost else None

    proxy.rule = lose_one
    pod = pods.create(job=ALICE)

    until(pod.node)
    states = [job["job_state"][0] for job in in_partition(slurm, name)]
    assert states == ["CANCELLED", "RUNNING"]
