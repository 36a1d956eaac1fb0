"""Crashes of a real Flux broker, of the connection to it, and of the bridge."""

import pytest

from tests.e2e.harness.flux import WHOLE_NODE, cordon, fail, placed, queued
from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until
from tests.e2e.test_job_termination import WITH_FINALIZER, disruption

pytestmark = pytest.mark.flux


def until_up(bridge, up):
    until(lambda: bridge.metric("slurm_up") == up)


def recovered(flux, pod, lost):
    """Wait until a pod that has run on has a new job, and return its id."""
    assert f"Flux no longer knows job {flux.f58(lost)}." in pod.event("SlurmJobUnknown")
    until(lambda: pod.job_id() != lost)
    job = flux.job(pod.job_id())
    assert (job["state"], job["nodelist"], pod.untouched()) == ("RUN", pod.node(), True)
    return job["id"]


@pytest.mark.parametrize("case", ["plain", "a tenant", "a job that sleeps", "the bridge too"])
def test_pods_outlast_a_crash_of_the_broker(flux_site, bridge, pods, name, case):
    flux = flux_site({}, {})
    settings = {
        "a tenant": {"tenants": {name: {"user": "2001"}}},
        "a job that sleeps": {"fluxExecutor": "sleep"},
    }
    bridge.start(**settings.get(case, {}))
    runs = pods.create("runs", resources=size(2))
    lost = placed(runs)
    held = queued(flux, waits := pods.create("waits", job={"priority": "0"}))
    flux.instance.checkpoint()

    flux.instance.kill()
    until_up(bridge, 0)
    late = pods.create("late")
    late.waits("Flux cannot be asked at present")
    if case == "the bridge too":
        bridge.kill()
    flux.instance.start()
    if case == "the bridge too":
        bridge.start()

    job_id = recovered(flux, runs, lost)
    flux.run("job", "urgency", held, "default")
    assert (placed(waits), placed(late) in flux.ids()) == (held, True)
    runs.finish()
    assert flux.result(job_id) == ("COMPLETED", 0)


def test_after_a_crash_a_waiting_pod_does_not_take_a_running_pods_room(flux, bridge, pods):
    bridge.start()
    members = Gang(pods, 2).fill(resources=size(2))
    bound(members)
    lost = shared_job_id(members)
    queued(flux, waits := pods.create("waits", resources=WHOLE_NODE))
    flux.instance.checkpoint()

    flux.instance.kill()
    flux.instance.start()  # and Flux gives the node to the waiting job

    until(lambda: members[0].job_id() != lost, 90)
    assert len({recovered(flux, pod, lost) for pod in members}) == 1
    assert waits.node() is None


def test_a_jobs_user_cannot_pass_an_ending_off_as_a_crash(flux, bridge, pods, name):
    bridge.start(tenants={name: {"user": "2001"}})
    pod = pods.create(meta=WITH_FINALIZER)
    as_user = {"FLUX_HANDLE_USERID": "2001", "FLUX_HANDLE_ROLEMASK": "0x2"}

    flux.run(
        "job", "raise", "-t", "exec", "-m", "failed to create guest ns", placed(pod), **as_user
    )

    assert disruption(pod)[0] == "SlurmJobFailed"


def test_a_crash_that_goes_back_to_a_checkpoint_leaves_no_job_or_pod_alone(flux, bridge, pods):
    bridge.start()
    old = pods.create("old", resources=WHOLE_NODE)
    placed(old)
    flux.instance.checkpoint()
    old.finish()
    lost = placed(new := pods.create("new", resources=WHOLE_NODE))

    flux.instance.kill()
    flux.instance.start()

    assert [recovered(flux, new, lost)] == flux.ids()


@pytest.mark.parametrize("bridge_too", [False, True])
def test_after_flux_has_lost_its_state_running_pods_get_new_jobs(
    flux_site, bridge, pods, kube, bridge_too
):
    flux = flux_site({}, {})
    bridge.start()
    cordon(kube, flux.nodes[1])
    until(flux.drains)
    runs = pods.create("runs", resources=WHOLE_NODE)
    lost = placed(runs)
    runs.finish("Running")
    queued(flux, waits := pods.create("waits", resources=WHOLE_NODE))

    if bridge_too:
        bridge.kill()
    flux.instance.lose_state()
    flux.instance.start()
    if bridge_too:
        bridge.start()

    until(lambda: runs.job_id() != lost and flux.ids() == sorted({runs.job_id(), waits.job_id()}))
    assert (flux.job(runs.job_id())["state"], runs.untouched()) == ("RUN", True)
    assert (waits.node(), [*until(flux.drains)]) == (None, flux.nodes[1:])
    runs.finish()
    assert until(waits.node) == flux.nodes[0]


def test_a_shutdown_of_flux_ends_running_pods_and_keeps_waiting_ones(flux, bridge, pods):
    bridge.start()
    runs = pods.create("runs", resources=WHOLE_NODE, meta=WITH_FINALIZER)
    placed(runs)
    job_id = queued(flux, waits := pods.create("waits", resources=WHOLE_NODE))

    flux.instance.shut_down()
    flux.instance.start()

    assert disruption(runs)[0] == "SlurmJobCancelled"
    runs.delete(0)
    assert placed(waits) == job_id or flux.instance.has_fluxion  # which may fail a waiting job


def test_a_node_whose_broker_is_lost_keeps_its_pod_and_gets_no_more(flux_site, bridge, pods):
    flux = flux_site({}, {})
    bridge.start()
    on_second = {"nodeSelector": {"kubernetes.io/hostname": flux.nodes[1]}}
    job_id = placed(first := pods.create("first", **on_second))

    flux.run("overlay", "disconnect", 1)
    until(lambda: flux.run("resource", "list", "-s", "down", "-no", "{nodelist}"))

    assert until(pods.create("second").node) == flux.nodes[0]
    queued(flux, third := pods.create("third", **on_second))
    assert (third.node(), first.untouched()) == (None, True)
    first.finish()
    assert flux.result(job_id) == ("COMPLETED", 0)


@pytest.mark.parametrize("fault", ["a cut connection", "a crash of the bridge"])
def test_what_happened_meanwhile_is_caught_up_with(flux_site, bridge, pods, fault):
    flux = flux_site({}, {})
    bridge.start()
    stays, ends = pods.create("stays"), pods.create("ends")
    cancelled = pods.create("cancelled", meta=WITH_FINALIZER)
    jobs = [placed(pod) for pod in (stays, ends, cancelled)]
    members = Gang(pods, 2).fill(job={"priority": "0"})
    jobs.append(shared_job_id(members))

    if fault == "a cut connection":
        flux.relay.unreachable = True
        until_up(bridge, 0)
    else:
        bridge.kill()
    fail(ends, 2)
    flux.run("cancel", "-m", "unseen", jobs[2])
    flux.run("job", "urgency", jobs[3], "default")
    flux.result(jobs[2])
    flux.relay.unreachable = False
    if fault == "a crash of the bridge":
        bridge.start()

    assert flux.result(jobs[1]) == ("FAILED", 2)
    assert f"{flux.f58(jobs[2])} was cancelled (CANCELLED: unseen)" in disruption(cancelled)[1]
    cancelled.delete(0)
    assert (bound(members).total(), shared_job_id(members)) == (2, jobs[3])
    assert (stays.untouched(), flux.ids(live=False)) == (True, sorted(jobs))


def test_a_submit_whose_reply_is_lost_makes_one_job(flux, bridge, pods):
    bridge.start()
    flux.relay.loses_the_reply_to_a_request = True

    pod = pods.create()

    assert [placed(pod)] == flux.ids(live=False)
    assert bridge.calls("job-ingest.submit", outcome="failed") == 1


def test_a_crash_of_the_bridge_in_a_burst_leaves_one_job_for_each_pod(flux_site, bridge, pods):
    flux = flux_site({"cores": 40})
    made = [pods.create(f"p{number}") for number in range(40)]

    bridge.start(ready=False)
    until(lambda: bridge.calls("job-ingest.submit"))
    bridge.kill()
    bridge.start()

    jobs = sorted(map(placed, made))
    until(lambda: flux.ids() == jobs)
    assert all(pod.untouched() for pod in made)
