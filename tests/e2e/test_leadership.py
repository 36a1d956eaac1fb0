"""Several replicas, and several instances."""

import json

import pytest

from tests.e2e.harness.waiting import until

HELD = {"priority": "0"}


@pytest.fixture
def replicas(bridges, name):
    """Starts a leader and then a standby."""

    def start(**settings):
        pair = []
        for suffix in ("", "-standby"):
            replica = bridges(name + suffix)
            pair.append(replica.start(schedulerName=name, leaderElection=True, **settings))
            until(lambda: pair[0].metric("leader"))
        assert not pair[1].metric("leader")
        return pair

    return start


def test_a_standby_does_nothing_until_a_clean_stop(replicas, pods, slurm, name):
    leader, standby = replicas(exclusive=False)
    running = pods.create("running")
    job_id = running.running()
    assert standby.metric("slurm_requests_total") == 0
    assert standby.get("/nodes/h1/clear").status_code == 503

    assert leader.stop() == 0

    until(lambda: standby.metric("leader"), 10)  # before the lease could have expired
    assert [job_id, pods.create().running()] == slurm.ids(name, live=False)


def test_the_next_leader_adopts_a_job_whose_pod_was_never_told(replicas, pods, slurm, proxy, name):
    leader, standby = replicas(slurmRestApi=proxy.url)

    def die_after_the_submit(method, path, forward):
        answer = forward()
        if method == "POST":
            leader.kill()
        return answer

    proxy.rule = die_after_the_submit
    pod = pods.create()

    assert [pod.running()] == slurm.ids(name, live=False)
    assert (standby.metric("leader"), standby.metric("jobs_requested_total")) == (1, 0)


def test_a_paused_leader_stops_on_waking_and_its_write_in_flight_is_repaired(
    replicas, pods, slurm, proxy, name
):
    leader, standby = replicas(slurmRestApi=proxy.url)
    in_flight = []

    def pause_in_mid_submit(method, path, forward):
        if method == "POST" and not in_flight:
            leader.pause()
            in_flight.append(forward)
            return None
        return (200, b'{"jobs": []}') if path.endswith("/state/") else forward()

    proxy.rule = pause_in_mid_submit  # the empty lists leave only a sweep to find it
    pod = pods.create(job=HELD)
    job_id = until(pod.job_id, 60)
    duplicate = json.loads(in_flight[0]()[1])["job_id"]

    leader.resume()

    until(lambda: slurm.state(duplicate) == "CANCELLED")
    assert (leader.metric("leader"), standby.metric("leader")) == (0, 1)
    assert slurm.ids(name, live=False) == [job_id, duplicate]
    assert pod.job_id() == job_id


def test_two_instances_share_both_clusters(bridges, pods, slurm, kube, lab, pool, name):
    (node,) = pool()
    other = f"{name}-b"
    bridges(name).start(leaderElection=True, partition=name, allowedPartitions=name)
    bridges(other).start(leaderElection=True, allowedPartitions="slurm-bridge")

    ours, theirs = pods.create("ours"), pods.create("theirs", schedulerName=other)

    assert (until(ours.node), until(theirs.node)) == (node, "h1")
    ours.finish()
    until(lambda: slurm.ids(name) == [])
    assert slurm.ids(other) == [theirs.running()]
    assert [kube.node_annotation(each, "tainted-by") for each in (node, "h1")] == [name, other]
