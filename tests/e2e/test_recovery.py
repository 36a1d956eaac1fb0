"""Restarts, lost replies and outages."""

import json

import pytest

from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.core

HELD = {"priority": "0"}


def test_a_restart_adopts_our_jobs_and_cancels_our_orphans(bridge, pods, slurm, name):
    bridge.start()
    running = pods.create("running")
    running_job = running.running()
    waiting, removed = pods.create("waiting", job=HELD), pods.create("doomed", job=HELD)
    waiting_job, _ = until(waiting.job_id), until(removed.job_id)
    bridge.kill()
    removed.delete()

    bridge.start()

    until(lambda: slurm.ids(name) == [running_job, waiting_job])
    bridge.settle()
    assert (running.job_id(), waiting.job_id()) == (running_job, waiting_job)
    assert running.untouched()
    assert bridge.metric("jobs_requested_total") == 0
    running.delete()
    until(lambda: slurm.ids(name) == [waiting_job])


def test_what_happened_while_the_bridge_was_down_is_acted_on(bridge, pods, slurm, pool, name):
    pool()
    bridge.start(partition=name)
    made = finished, vanished, cancelled = [pods.create(f"p{i}") for i in range(3)]
    started = pods.create("started", job=HELD)
    until(lambda: all(pod.node() for pod in made) and started.job_id())
    bridge.kill()
    finished.finish()
    vanished.delete(grace=0)
    slurm.cancel(cancelled.job_id())
    slurm.release(started.job_id())

    bridge.start()

    until(lambda: not cancelled.untouched())
    until(started.node)
    until(lambda: slurm.ids(name) == [started.job_id()])


def test_only_our_own_jobs_are_touched(bridge, pods, slurm, name):
    bridge.start()
    pod = pods.create(job=HELD)
    ours = slurm.job(until(pod.job_id))
    record = json.loads(ours["admin_comment"])
    bridge.kill()
    others = [
        slurm.submit(hold=True, partition=ours["partition"], name=ours["name"], **fields)
        for fields in (
            {"admin_comment": ours["admin_comment"].replace(f':"{name}"', ':"another"', 1)},
            {"admin_comment": ours["admin_comment"].replace(record["cluster"], "another")},
            {"admin_comment": json.dumps({"pods": [f"{name}/pod"]})},
            {"comment": ours["admin_comment"], "extra": ours["admin_comment"]},
        )
    ]
    try:
        pod.delete()

        bridge.start()

        until(lambda: slurm.state(ours["job_id"]) == "CANCELLED")
        bridge.settle()
        assert [slurm.state(job_id) for job_id in others] == ["PENDING"] * 4
    finally:
        for job_id in others:
            slurm.cancel(job_id)


def test_when_a_scheduler_name_is_dropped_only_running_pods_keep_their_jobs(
    bridge, pods, slurm, name
):
    bridge.start(schedulerName=[name, f"{name}-old"])
    job_id = pods.create(schedulerName=f"{name}-old").running()
    until(pods.create("unbound", job=HELD, schedulerName=f"{name}-old").job_id)
    bridge.stop()

    bridge.start(schedulerName=name).settle()

    until(lambda: slurm.ids(name) == [job_id])


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_lost_reply_leaves_exactly_one_job(bridge, pods, slurm, proxy, name, fast_path):
    bridge.start(slurmRestApi=proxy.url, fastPath=fast_path)

    def lose_replies(method, path, forward):
        answer = forward()
        return None if method == "POST" else answer

    proxy.rule = lose_replies
    pod = pods.create()

    assert [pod.running()] == slurm.ids(name, live=False)
    assert bridge.calls("GET jobs") == 2  # at the start, and for the one lost reply


def test_a_request_that_arrives_late_is_cancelled_as_a_duplicate(bridge, pods, slurm, proxy, name):
    bridge.start(slurmRestApi=proxy.url, fastPath=False)
    delayed = []

    def delay_the_first(method, path, forward):
        if method == "POST" and not delayed:
            delayed.append(forward)
            return 504, b"<html>Gateway Timeout</html>"
        return forward()

    proxy.rule = delay_the_first
    pod = pods.create()
    job_id = pod.running()

    duplicate = json.loads(delayed[0]()[1])["job_id"]

    until(lambda: slurm.state(duplicate) == "CANCELLED")
    assert slurm.ids(name) == [job_id]
    assert pod.untouched()


def test_the_sweep_finds_a_job_that_the_state_list_hides(bridge, pods, slurm, proxy, name):
    bridge.start(slurmRestApi=proxy.url, sweepSeconds=2)
    pod = pods.create(job=HELD)
    job = slurm.job(until(pod.job_id))
    empty = (200, b'{"jobs": []}')
    proxy.rule = lambda method, path, forward: empty if path.endswith("/state/") else forward()

    nonce = json.loads(job["admin_comment"])["nonce"]
    slurm.submit(hold=True, admin_comment=job["admin_comment"].replace(nonce, "another"))

    until(lambda: slurm.ids(name) == [job["job_id"]])
    assert pod.job_id() == job["job_id"]


@pytest.mark.parametrize("answer", [(404, b"<html>Not Found</html>"), (200, b"{}"), None])
def test_invalid_replies_from_slurm_delete_nothing(bridge, pods, slurm, kube, proxy, name, answer):
    bridge.start(slurmRestApi=proxy.url)
    running = pods.create("running")
    job_id = running.running()

    proxy.rule = lambda *_: answer

    until(lambda: bridge.get("/readyz").status_code == 503)
    new_pod = pods.create("newcomer")
    assert new_pod.waits("Slurm cannot be asked")["reason"] == "SlurmUnavailable"
    assert bridge.get("/healthz").is_success
    proxy.rule = proxy.pass_through
    assert [job_id, until(new_pod.job_id)] == slurm.ids(name)
    assert running.untouched()
    assert kube.taints("h1")


def test_work_resumes_after_each_daemon_restarts(bridge, pods, slurm, lab, name):
    bridge.start(exclusive=False)
    running = pods.create("running")
    job_id = running.running()

    for daemon in ("slurmrestd", "slurmctld", "kube-apiserver"):
        lab.daemons[daemon].restart(kill=daemon == "kube-apiserver")

    assert until(pods.create("later").node, 90) == "h1"
    assert running.untouched()
    running.delete()
    until(lambda: slurm.state(job_id) == "CANCELLED", 90)


def test_a_native_job_whose_name_is_not_utf8_stops_nothing(bridge, pods, lab):
    script = r"""sbatch --parsable --hold --job-name="$(printf 'caf\351')" --wrap=true"""
    native = lab.slurm.run("sh", "-c", script).strip()
    try:
        bridge.start()
        assert pods.create().running()
    finally:
        lab.slurm.run("scancel", native)
