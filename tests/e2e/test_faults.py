"""Slurm loses state, hangs or returns stale lists; kubelets and watches fail."""

import shutil
import subprocess
import time

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.kube import Pods
from tests.e2e.harness.waiting import until

HELD = {"priority": "0"}


@pytest.fixture
def wipe(lab):
    def lose_all_state():
        lab.daemons["slurmctld"].stop()
        for path in (lab.directory / "slurm/state").iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        lab.daemons["slurmctld"].start()
        lab.daemons["slurmd"].restart()

    return lose_all_state


def test_every_pod_survives_a_deleted_node_and_a_restart_of_slurmctld(
    bridge, pods, slurm, kube, lab, labelled_node
):
    kept, removed = labelled_node(), labelled_node()
    bridge.start()
    until(lambda: slurm.node(removed))
    pod = pods.create(nodeSelector={"kubernetes.io/hostname": kept})
    until(pod.node)
    kube.call("DELETE", f"/api/v1/nodes/{removed}")
    until(lambda: slurm.node(removed) is None)

    lab.daemons["slurmctld"].restart()

    assert until(pods.create("later").node, 90) == kept
    assert (slurm.state(pod.job_id()), pod.untouched()) == ("RUNNING", True)


def test_slurmctld_pauses_around_a_submit(bridge, pods, slurm, lab, proxy, name):
    bridge.start(slurmRestApi=proxy.url, slurmTimeoutSeconds=2, fastPath=False)

    def pause_first(method, path, forward):
        if method == "POST":
            proxy.rule = proxy.pass_through
            lab.daemons["slurmctld"].pause()
        return forward()

    proxy.rule = pause_first
    pod = pods.create()
    try:
        until(lambda: bridge.calls("POST job/submit", outcome="failed"))
    finally:
        lab.daemons["slurmctld"].resume()

    job_id = pod.running()
    until(lambda: slurm.ids(name) == [job_id])


def test_an_expired_token_deletes_nothing_and_shows_in_a_metric(bridge, pods, slurm, lab, tmp_path):
    token = tmp_path / "token"
    token.write_text(lab.slurm.token("slurm"))
    bridge.env["SLURM_JWT_FILE"] = str(token)
    bridge.start(exclusive=False)
    running = pods.create("running")
    running.running()

    token.write_text(lab.slurm.token("slurm", "1"))

    until(lambda: bridge.metric("slurm_token_rejected") == 1)
    later = pods.create("later")
    later.waits("Slurm rejects the token")
    token.write_text(lab.slurm.token("slurm"))
    assert until(later.node)
    assert (running.untouched(), bridge.metric("slurm_token_rejected")) == (True, 0)


def test_stale_lists_cause_no_resubmit_and_no_deletion(bridge, pods, slurm, proxy, name):
    past = {}

    def frozen(method, path, forward):
        is_list = path.endswith(("/jobs/", "/state/", "/nodes/"))
        return past.setdefault(path, forward()) if is_list else forward()

    proxy.rule = frozen
    bridge.start(slurmRestApi=proxy.url, sweepSeconds=1, fastPath=False)

    pod = pods.create()

    job_id = pod.running()
    bridge.settle(3, "GET jobs")
    assert (slurm.ids(name, live=False), pod.untouched()) == ([job_id], True)


def test_after_slurm_loses_its_state_the_nodes_and_the_allocations_are_recovered(
    bridge, pods, slurm, labelled_node, wipe, name
):
    labelled_node(), labelled_node()
    bridge.start(brakeJobs=2)
    single, gang = pods.create(job={"timelimit": "30"}), Gang(pods, 2).fill(resources=size(5))
    bound([single, *gang])
    bridge.stop()
    wipe()
    natives = [slurm.submit(hold=True) for _ in range(2)]

    bridge.start()

    for pod in (single, *gang):
        assert "in place of the job that was lost" in pod.event("SlurmJobRestored")
    assert slurm.ids(name) == sorted({single.job_id(), shared_job_id(gang)})
    job = slurm.job(single.job_id())
    assert (job["nodes"], job["time_limit"]["number"] <= 30) == (single.node(), True)
    assert (bridge.metric("brake"), bridge.metric("pods_deleted_total")) == (1, 0)
    assert [slurm.state(each) for each in natives] == ["PENDING"] * 2
    for each in natives:
        slurm.cancel(each)


def test_a_lost_gang_recovers_allocations_of_different_sizes(
    bridge, pods, slurm, labelled_node, wipe
):
    nodes = [labelled_node(cpu="2"), labelled_node(cpu="6")]
    bridge.start()
    until(lambda: all(map(slurm.node, nodes)))
    bound(gang := Gang(pods, 4).fill(resources=size(2)))
    bridge.stop()
    wipe()

    bridge.start()

    for pod in gang:
        pod.event("SlurmJobRestored")
    shares = slurm.job(shared_job_id(gang))["job_resources"]["nodes"]["allocation"]
    assert {each["name"]: each["cpus"]["count"] for each in shares} == {nodes[0]: 2, nodes[1]: 6}


def test_pods_run_on_when_a_crash_of_slurmctld_undoes_their_jobs_start(
    bridge, pods, slurm, lab, labelled_node, name
):
    nodes = [labelled_node() for _ in range(3)]
    bridge.start()
    until(lambda: all(map(slurm.node, nodes)))
    held = {"job": {"priority": "0"}, "resources": size(5)}
    made = [pods.create(**held), *Gang(pods, 2).fill(**held)]
    undone = {until(pod.job_id) for pod in made}
    controller, state = lab.daemons["slurmctld"], lab.directory / "slurm/state"
    controller.stop()
    subprocess.run(["cp", "-a", state, saved := state.with_name(name)], check=True, timeout=30)
    controller.start()
    for job_id in undone:
        slurm.release(job_id)
    bound(made)

    controller.stop(kill=True)
    shutil.rmtree(state)
    saved.rename(state)
    controller.start()

    for pod in made:
        pod.event("SlurmJobRestored")
    until(lambda: slurm.ids(name) == sorted({pod.job_id() for pod in made}))
    assert {slurm.state(job_id) for job_id in undone} == {"CANCELLED"}
    assert slurm.job(made[0].job_id())["nodes"] == made[0].node()
    assert bridge.metric("pods_deleted_total") == 0


def test_a_job_that_takes_the_id_is_left_alone_and_one_that_takes_the_node_displaces_the_pod(
    bridge, pods, slurm, sbatch, wipe
):
    wipe()
    bridge.start()
    pod = pods.create()
    job_id = pod.running()
    bridge.stop()
    wipe()
    native = sbatch()
    until(lambda: slurm.state(native) == "RUNNING")

    bridge.start()

    assert native == job_id
    until(lambda: pod.get() is None, 60)
    assert "has given its place to another" in pod.event("SlurmJobDisplaced")
    assert slurm.state(native) == "RUNNING"


def test_a_job_that_is_cancelled_and_forgotten_meanwhile_loses_its_pod(
    slurm_conf, bridge, pods, slurm, lab, name
):
    slurm_conf("MinJobAge=2")
    bridge.start()
    pod = pods.create()
    job_id = pod.running()
    bridge.stop()
    slurm.cancel(job_id)
    until(lambda: f'"{name}"' in lab.slurm.run("sacct", "-PXj", str(job_id), "-o", "AdminComment"))
    until(lambda: not slurm.ids(name, live=False), 120)

    bridge.start()

    assert f"job {job_id} was cancelled" in pod.event("SlurmJobCancelled")
    assert slurm.ids(name, live=False) == []


def test_a_pod_on_a_dead_node_is_released_after_a_drain(bridge, pods, slurm, pool, name):
    (node,) = pool()
    bridge.start(partition=name, deadNodeSeconds=2)
    pod = pods.create()
    until(pod.node)

    pod.delete()

    assert "Its node is drained in Slurm" in pod.event("PodDoesNotStop")
    assert slurm.drain(node).endswith("a pod does not stop")
    until(lambda: slurm.ids(name) == [])
    pod.finish("Failed")
    until(lambda: slurm.drain(node) is None)


def test_a_pod_that_goes_while_the_watch_is_broken_is_still_released(
    bridge, pods, slurm, lab, name
):
    bridge.start()
    pod = pods.create(job=HELD)
    until(pod.job_id)
    bridge.pause()
    lab.daemons["kube-apiserver"].restart(kill=True)
    pod.delete()
    lab.daemons["kube-apiserver"].restart(kill=True)  # its cache of past events starts afresh

    bridge.resume()

    until(lambda: slurm.ids(name) == [], 90)


def test_a_flood_is_capped_and_other_namespaces_get_their_turn(
    bridge, pods, slurm, kube, proxy, name
):
    flood = [pods.create(f"p{number}", job=HELD) for number in range(6)]
    bridge.start(maxJobRecords=3, slurmRestApi=proxy.url)
    until(lambda: bridge.metric("groups_over_cap") == 3)
    elsewhere = Pods(kube, f"{name}-b", pods.image)
    try:
        other_pod = elsewhere.create(job=HELD, schedulerName=name)
        other_pod.waits("as many jobs on record as `maxJobRecords` allows")
        first = next(pod for pod in flood if pod.job_id())
        gone = f'"{first.job_id()}"'.encode()
        first.delete()
        until(lambda: len(slurm.ids(name)) == 2)
        bridge.settle()
        assert len(slurm.ids(name, live=False)) == 3  # an ended job is still a record

        def forget(method, path, forward):
            status, body = forward()
            return status, body.replace(gone, b'"0"') if path.endswith("/state/") else body

        proxy.rule = forget

        assert until(other_pod.job_id)
        assert len(slurm.ids(name, live=False)) == 4
    finally:
        elsewhere.remove_all()


def test_requests_to_slurm_keep_under_the_rate_limit(bridge, pods, pool, name):
    pool(cpus=16)
    made = [pods.create(f"p{number}") for number in range(10)]
    began = time.monotonic()

    bridge.start(partition=name, slurmRequestsPerSecond=5)

    bound(made)
    assert bridge.metric("slurm_requests_total") <= 5 * (time.monotonic() - began) + 1
