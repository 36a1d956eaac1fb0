"""The life of pods, gangs and pools on a real Flux broker."""

import json
import time

import pytest

from tests.contract.flux import rewrite_signed
from tests.e2e.harness.clusters import CLUSTER, CLUSTERS
from tests.e2e.harness.flux import HYBRID, WHOLE_NODE, cordon, fail, placed, queued
from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until
from tests.e2e.test_job_termination import WITH_FINALIZER, disruption
from tests.e2e.test_pools import small

pytestmark = pytest.mark.flux

# A site's rule against the test executor, as a plugin of Flux's validator.
NO_TEST_EXECUTOR = """
import errno
from flux.job.validator import ValidatorPlugin

class Validator(ValidatorPlugin):
    def validate(self, job):
        if "test" in job.jobspec["attributes"]["system"].get("exec", {}):
            return errno.EPERM, "this site forbids the test executor"
"""


def test_a_job_has_the_name_and_the_result_of_a_pod_that_really_ran(flux_site, bridge, pods, name):
    flux = flux_site({"name": HYBRID, "cores": 2})
    bridge.start()

    for code, result in ((0, "COMPLETED"), (3, "FAILED")):
        pod = pods.create(f"exits-{code}", f"exit {code}")
        job_id = placed(pod)

        assert flux.result(job_id) == (result, code)
        job = flux.job(job_id)
        assert (job["name"], job["nodelist"], pod.node()) == (f"{name}/{pod.name}", HYBRID, HYBRID)
        assert f"Flux job {flux.f58(job_id)}, which has no time limit" in pod.event("Scheduled")
        assert pod.untouched()


def test_a_job_runs_for_as_long_as_its_pod(flux, bridge, pods):
    bridge.start()
    killed, deleted = pods.create("killed"), pods.create("deleted")
    held = pods.create("held", job={"priority": "0"})
    jobs = [placed(killed), placed(deleted), until(held.job_id)]
    until(lambda: [flux.job(each)["state"] for each in jobs] == ["RUN", "RUN", "SCHED"])

    fail(killed, 137)
    deleted.remove()
    held.delete()

    assert flux.result(jobs[0]) == ("FAILED", 137)
    assert [flux.result(each)[0] for each in jobs[1:]] == ["CANCELED"] * 2


@pytest.mark.parametrize(
    ("command", "reason", "words"),
    [
        (("cancel", "-m", "mine now"), "Cancelled", "was cancelled (CANCELLED: mine now)"),
        (("job", "raise", "-t", "fire", "-m", "rack 9"), "Failed", "ended (FAILED: fire: rack 9)"),
    ],
)
def test_an_exception_deletes_the_pod_with_its_reason(flux, bridge, pods, command, reason, words):
    bridge.start()
    pod = pods.create(meta=WITH_FINALIZER)
    job_id = placed(pod)
    flux.run("job", "raise", "--severity=3", "--type=harmless", job_id)

    flux.run(*command, job_id)

    message = f"Flux job {flux.f58(job_id)} {words}, so the pod is deleted."
    assert disruption(pod) == (f"SlurmJob{reason}", message)


def test_a_cancel_of_a_waiting_job_deletes_the_pod(flux, bridge, pods):
    bridge.start()
    pod = pods.create(job={"priority": "0"})
    spelt = flux.f58(until(pod.job_id))

    flux.run("cancel", spelt)

    until(lambda: pod.get() is None)
    assert f"Flux job {spelt} was cancelled" in pod.event("SlurmJobCancelled")
    assert len(flux.ids(live=False)) == 1


@pytest.mark.parametrize("by", ["the limit", "an exception"])
def test_a_timeout_deletes_the_pod(flux, bridge, pods, by):
    bridge.start()
    pod = pods.create(job={"timelimit": "60"}, meta=WITH_FINALIZER)
    job_id = placed(pod)

    if by == "the limit":
        flux.run("update", job_id, f"duration={flux.job(job_id)['runtime'] + 8:.0f}s")
    else:
        flux.run("job", "raise", "--type=timeout", job_id)

    reason, message = disruption(pod)
    assert (reason, f"Flux job {flux.f58(job_id)} " in message) == ("SlurmJobTimeout", True)
    assert flux.result(job_id)[0] == "TIMEOUT"


def test_a_gang_starts_together_and_fails_with_its_first_failure(flux_site, bridge, pods, name):
    flux = flux_site({}, {}, {})
    native = flux.submit("--nodes=1", "--exclusive")
    bridge.start()

    members = Gang(pods, 3).fill(resources=WHOLE_NODE)
    job_id = queued(flux, members[0])
    assert [pod.node() for pod in members] == [None] * 3
    flux.run("cancel", native)

    assert (bound(members), shared_job_id(members)) == (dict.fromkeys(flux.nodes, 1), job_id)
    assert flux.job(job_id)["name"] == f"{name}/gang"
    first, second, third = sorted(members, key=lambda pod: pod.rank())
    first.finish()
    fail(third, 9)
    fail(second, 7)
    assert flux.result(job_id) == ("FAILED", 9)


def test_small_members_share_nodes_and_a_cancel_ends_them_all(flux_site, bridge, pods):
    flux = flux_site({}, {})
    bridge.start()

    members = Gang(pods, 4).fill(resources=size(2))

    assert bound(members) == dict.fromkeys(flux.nodes, 2)
    flux.run("cancel", shared_job_id(members))
    until(lambda: not any(pod.untouched() for pod in members))


def test_members_of_different_sizes_form_a_gang(flux_site, bridge, pods):
    flux = flux_site({}, {})
    bridge.start()
    gang = Gang(pods, 3)

    members = [gang.add(n, resources=size(cpus)) for n, cpus in enumerate((1, 3, 3))]

    assert sorted(bound(members).values()) == [1, 2]
    for pod in members:
        pod.finish()
    assert flux.result(shared_job_id(members)) == ("COMPLETED", 0)


def test_a_pool_shares_jobs_and_gives_them_up_to_a_native_job(flux, bridge, pods, name):
    bridge.start(poolIdleSeconds=3600)

    made = [small(pods, f"p{number}") for number in range(20)]

    assert bound(made) == {flux.nodes[0]: 20}
    jobs = flux.jobs()
    assert ({job["name"] for job in jobs}, len(jobs) <= 4) == ({f"{name}/pool/web"}, True)
    assert f"job {flux.f58(placed(made[0]))} of the pool web" in made[0].event("Scheduled")
    native = flux.submit("--nodes=1", "--exclusive")
    fail(made[0], 1)
    for pod in made[1:]:
        pod.finish()
    until(lambda: flux.job(native)["state"] == "RUN")
    assert {flux.result(pod.job_id())[0] for pod in made} == {"COMPLETED"}


def test_a_tenants_job_has_its_user_and_bank(flux, bridge, pods, name):
    bridge.start(tenants={name: {"user": "2001", "account": "physics"}})

    pod = pods.create()
    job = flux.job(placed(pod))

    assert (job["userid"], job["bank"]) == (2001, "physics")
    pods.create("other", job={"account": "art"}).waits("It may use: physics.")
    bridge.kill()
    fail(pod, 5)
    bridge.start()
    assert flux.result(job["id"]) == ("FAILED", 5)


def test_a_tenant_is_told_if_guests_may_not_use_the_test_executor(flux_site, bridge, pods, name):
    flux_site(config={"exec": {}})
    bridge.start(tenants={name: {"user": "2001"}})

    pod = pods.create()

    pod.waits("guests may not use test exec")
    assert (pod.untouched(), pod.node()) == (True, None)


def test_a_copy_of_our_record_in_a_users_job_is_not_ours(flux, bridge, pods):
    bridge.start()
    pod = pods.create(job={"priority": "0"})
    ours = until(pod.job_id)
    bridge.kill()
    jobspec = flux.jobspec(ours)
    copy = int(flux.run("job", "id", flux.run("job", "submit", stdin=json.dumps(jobspec))))
    # As flux-security signs a guest's job. A Flux that is built without it takes no guests.
    rewrite_signed(flux.instance, copy, lambda head, rest: (head.replace("snone", "smunge"), rest))
    until(lambda: flux.job(copy)["state"] == "RUN")

    bridge.start()
    placed(later := pods.create("later"))

    assert (pod.node(), pod.job_id()) == (None, ours)
    pod.delete()
    assert flux.result(ours)[0] == "CANCELED"
    assert flux.ids() == [copy, placed(later)]
    assert "start" not in flux.run("job", "eventlog", copy).split()


def test_a_pod_is_not_bound_until_the_prolog_has_ended(flux_site, bridge, pods, tmp_path):
    done = tmp_path / "done"
    prolog = {"command": ["timeout", "120", "sh", "-c", f"until [ -e {done} ]; do sleep 0.1; done"]}
    flux = flux_site(
        config={"job-manager": {"plugins": [{"load": "perilog.so"}], "prolog": prolog}}
    )
    bridge.start()
    pod = pods.create()

    until(lambda: pod.node() or pod.condition("PodScheduled").get("message"))
    assert not pod.node()
    assert "prolog-start" in flux.run("job", "eventlog", until(pod.job_id))
    done.touch()
    assert flux.ids() == [placed(pod)]


@pytest.mark.parametrize("executor", ["sleep", "auto"])
def test_a_job_that_sleeps_holds_the_nodes(flux_site, bridge, pods, tmp_path, executor):
    (plugin := tmp_path / "site.py").write_text(NO_TEST_EXECUTOR)
    flux = flux_site(config={"ingest": {"validator": {"plugins": ["jobspec", str(plugin)]}}})
    bridge.start(fluxExecutor=executor)

    for code, result in ((0, "COMPLETED"), (1, "FAILED")) * 2:
        pod = pods.create(f"p{len(flux.ids(live=False))}", resources=WHOLE_NODE)
        job_id = placed(pod)
        fail(pod, 3) if code else pod.finish()  # at once, when the shell may not have started

        assert flux.result(job_id) == (result, code)
        assert "exec" not in flux.jobspec(job_id)["attributes"]["system"]
    pod = pods.create(meta=WITH_FINALIZER)
    flux.run("cancel", placed(pod))
    assert disruption(pod)[0] == "SlurmJobCancelled"
    assert bridge.calls("job-ingest.submit", outcome="refused") == (executor == "auto")


def test_a_pod_fails_over_between_slurm_and_flux(flux, bridge, pods, pool, lab, slurm, name):
    (in_slurm,), (in_flux,) = pool(cpus=4), flux.nodes
    clusters = [
        {"name": "east", "slurmRestApi": lab.slurm.url, "partition": name},
        {"name": "west", "fluxUri": bridge.settings.pop("fluxUri")},
    ]
    clusters[0]["tokenFile"] = str(lab.slurm.token_file)
    bridge.start(clusters=clusters, failoverSeconds=1)

    def create(pod_name, order):
        return pods.create(pod_name, resources=WHOLE_NODE, meta={"annotations": {CLUSTERS: order}})

    holder = create("holder", "east,west")
    assert until(holder.node) == in_slurm
    second = create("second", "east,west")
    assert until(second.node) == in_flux
    assert second.get()["metadata"]["labels"][CLUSTER] == "west"
    until(lambda: slurm.ids(name) == [holder.job_id()])

    third = create("third", "west,east")
    loser = until(lambda: flux.ids()[1:])[0]
    assert f"west: Flux job {flux.f58(loser)} " in third.waits("east: Slurm job ")["message"]
    holder.finish()
    assert until(third.node) == in_slurm
    assert flux.result(loser)[0] == "CANCELED"

    flux.instance.kill()
    fourth = create("fourth", "west,east")
    assert "west: Flux " in fourth.waits("east: Slurm job ")["message"]
    third.finish()
    assert (until(fourth.node), second.untouched()) == (in_slurm, True)


def test_nothing_is_sent_at_rest(flux_site, bridge, pods, kube):
    flux = flux_site({}, {})
    bridge.start(sweepSeconds=5, poolIdleSeconds=3600)
    cordon(kube, flux.nodes[1])
    until(flux.drains)
    placed(pods.create("runs"))
    placed(small(pods, "pooled"))
    queued(flux, pods.create("waits", resources=WHOLE_NODE))
    last = [-1, 0]

    def is_silent():
        if last[0] != flux.relay.bytes:
            last[:] = flux.relay.bytes, time.monotonic()
        return time.monotonic() - last[1] > 16

    until(is_silent, 30)
    assert bridge.metric("slurm_up") == 1


def test_pods_and_native_jobs_share_a_node_and_a_queue(flux, bridge, pods):
    first = flux.submit("--cores=2")
    bridge.start()

    beside = pods.create("beside", resources=size(2))
    placed(beside)
    job_id = queued(flux, waiting := pods.create("waiting", resources=size(2)))
    second = flux.submit("--cores=2")
    flux.run("cancel", first)

    assert (placed(waiting), flux.job(second)["state"]) == (job_id, "SCHED")
    beside.finish()
    until(lambda: flux.job(second)["state"] == "RUN")
    assert flux.ids() == [job_id, second]
