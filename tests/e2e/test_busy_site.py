"""A stock slurm.conf, with tenants, native jobs and other schedulers' pods."""

import json

import pytest

from lab import busy
from tests.e2e.harness.slurm import LIVE
from tests.e2e.harness.waiting import until

ONE_CPU = {"requests": {"cpu": "1", "memory": "32Mi"}}
# Slurm then runs its scheduler during a test only when it is woken.
NO_OTHER_PASS = "SchedulerParameters=bf_interval=600,sched_interval=600"


def bound(pods):
    query = {"fieldSelector": f"spec.nodeName!=,spec.schedulerName={pods.namespace}"}
    return pods.kube.call("GET", f"{pods.path}/pods", params=query)["items"]


def foreign_pod_jobs(slurm, name):
    return [job for job in slurm.jobs(name) if job["name"].startswith("other-pods/")]


def foreign_pod(pods, name, node, **requests):
    resources = {"requests": requests}
    return pods.create(name, resources=resources, nodeName=node, schedulerName="other")


def wait_for_scheduler_pass(slurm, job_id):
    """Wait for the scheduler pass that the job's submission triggered."""
    until(lambda: slurm.job(job_id)["state_reason"] == "Resources")


@pytest.mark.parametrize("successor", ["pod", "native job"])
def test_a_freed_node_is_used_at_once(slurm_conf, bridge, pods, slurm, pool, name, successor):
    slurm_conf(NO_OTHER_PASS)
    pool(cpus=1)
    bridge.start(partition=name)
    first = pods.create("first")
    until(first.node)
    waiting = (
        until(pods.create("next").job_id) if successor == "pod" else slurm.submit(partition=name)
    )
    wait_for_scheduler_pass(slurm, waiting)

    first.finish()

    until(lambda: slurm.state(waiting) == "RUNNING")
    assert bridge.metric("scheduler_wakes_total") == 1


def test_after_a_scancel_the_next_job_starts_once_the_pod_has_stopped(
    slurm_conf, bridge, pods, slurm, pool, name
):
    slurm_conf(NO_OTHER_PASS)
    pool(2, cpus=1)
    bridge.start(partition=name)
    first, other = pods.create("first"), pods.create("other")
    until(lambda: first.node() and other.node())
    wait_for_scheduler_pass(slurm, waiting := slurm.submit(partition=name))
    slurm.cancel(first.job_id())
    until(lambda: not first.untouched())
    bridge.settle(2)
    assert slurm.state(waiting) == "PENDING"

    first.finish("Failed")

    until(lambda: slurm.state(waiting) == "RUNNING")
    assert (bridge.calls("POST job"), bridge.calls("POST node")) == (1, 0)


def test_many_releases_share_a_call(bridge, pods, slurm, pool, name):
    pool(cpus=40)
    bridge.start(partition=name)
    made = [pods.create(f"p{number}") for number in range(40)]
    until(lambda: len(bound(pods)) == 40)
    native = slurm.submit(partition=name, hold=True)
    bridge.kill()
    for pod in made:
        pod.finish()

    bridge.start()

    until(lambda: not slurm.ids(name))
    assert bridge.calls("DELETE job") + bridge.calls("DELETE jobs") <= 10
    assert slurm.state(native) == "PENDING"


@pytest.mark.parametrize(
    ("taken", "asked", "fit"),
    [
        ({"cpu": "5"}, {"cpu": "1", "memory": "32Mi"}, 3),
        ({"memory": "12000Mi"}, {"cpu": "1", "memory": "2000Mi"}, 2),
    ],
    ids=["cpu", "memory"],
)
def test_slurm_learns_of_foreign_pods_before_it_allocates(
    bridge, pods, slurm, pool, name, taken, asked, fit
):
    nodes = pool(2)
    others = [foreign_pod(pods, f"other-{node}", node, **taken) for node in nodes]
    for number in range(12):
        pods.create(f"p{number}", resources={"requests": asked})

    bridge.start(partition=name)

    until(lambda: len(bound(pods)) == 2 * fit and len(slurm.ids(name)) == 12 + 2)
    assert sorted(job["nodes"] for job in foreign_pod_jobs(slurm, name)) == nodes
    assert len(slurm.ids(name, live=False)) == 12 + 2
    others[0].delete(0)
    until(lambda: len(bound(pods)) == fit + 8)
    assert bridge.metric("jobs_released_total", cause="returned") == 0


def test_a_foreign_pod_job_survives_a_restart_and_ends_with_our_pods(
    slurm_conf, bridge, pods, slurm, pool, name
):
    """Accounts are enforced, and SlurmUser has none."""
    slurm_conf("AccountingStorageEnforce=associations")
    (node,) = pool(cpus=4)
    foreign_pod(pods, "other", node, cpu="2")
    made = [pods.create(f"p{number}", resources=ONE_CPU) for number in range(3)]
    bridge.start(partition=name, tenants={name: {"user": "root"}})
    until(lambda: len(bound(pods)) == 2)
    (job,) = until(lambda: foreign_pod_jobs(slurm, name))
    bridge.kill()
    bridge.start().settle()
    assert [each["job_id"] for each in foreign_pod_jobs(slurm, name)] == [job["job_id"]]

    for pod in made:
        pod.finish("Failed")

    until(pods.create("whole", job={"exclusive": "true"}).node)
    assert (job["user_name"], foreign_pod_jobs(slurm, name)) == ("root", [])


def test_max_pods_costs_one_round_of_jobs(bridge, pods, kube, slurm, pool, name):
    (node,) = pool()
    kube.patch_node(node, {"status": {"allocatable": {"pods": "5"}}}, "/status")
    made = [pods.create(f"p{number}") for number in range(16)]
    bridge.start(partition=name)

    until(lambda: [job["job_state"] for job in foreign_pod_jobs(slurm, name)] == [["RUNNING"]])
    until(lambda: len(slurm.ids(name)) == 16 + 1)
    next(pod for pod in made if pod.node()).finish()

    until(lambda: len(bound(pods)) == 6)
    assert bridge.metric("jobs_released_total", cause="returned") <= 3


def test_a_federation_is_refused_by_name_and_no_job_is_left(
    slurm_conf, bridge, pods, lab, pool, name
):
    sacctmgr = ("sacctmgr", "--immediate")
    lab.slurm.run(*sacctmgr, "add", "federation", name, "clusters=lab")
    try:
        until(lambda: name in lab.slurm.run("scontrol", "show", "federation"))
        pool()
        bridge.start(partition=name)

        for number in range(3):
            pods.create(f"p{number}").waits("is in a federation")

        until(lambda: not lab.slurm.run("squeue", "--noheader", f"--partition={name}"))
        assert bridge.metric("jobs_requested_total") == 1
    finally:
        lab.slurm.run(*sacctmgr, "delete", "federation", name)


@pytest.fixture
def busy_site(lab, kube, bridge):
    nodes = [f"n{number}" for number in range(3)]
    busy.make_busy(lab, len(nodes))
    yield nodes
    bridge.kill()
    for partition in (busy.PARTITION, busy.BATCH):
        lab.slurm.run("scancel", f"--partition={partition}")
    lab.slurm.run("scontrol", "delete", f"PartitionName={busy.BATCH}")
    for namespace in (*busy.TENANTS, busy.FOREIGN_NAMESPACE):
        kube.call("DELETE", f"/api/v1/namespaces/{namespace}/pods", {"gracePeriodSeconds": 0})
        kube.call("DELETE", f"/api/v1/namespaces/{namespace}")
    for node in (*nodes, "b1", "b2"):
        until(lambda node=node: not lab.slurm.run("squeue", "--noheader", f"--nodelist={node}"))
        lab.slurm.run("scontrol", "delete", f"node={node}")
        kube.call("DELETE", f"/api/v1/nodes/{node}")
    for user in ("alice", "bob"):
        lab.slurm.run("sh", "-c", f"sacctmgr --immediate delete user {user}; true")


def test_three_tenants_fill_a_busy_site_and_the_rest_follow(
    busy_site, bridge, pods, kube, slurm, name
):
    fit, namespaces = busy.pod_capacity(len(busy_site)), [*busy.TENANTS]
    natives = {
        j["job_id"]: j["job_state"]
        for j in slurm.call("GET", "jobs/")["jobs"]
        if j["name"] == "native" and j["job_state"][0] in LIVE
    }
    for number in range(fit + 6):
        manifest = pods.manifest(resources=ONE_CPU, meta={"name": f"p{number}"})
        kube.call("POST", f"/api/v1/namespaces/{namespaces[number % 3]}/pods", manifest)

    def placed():
        query = {"fieldSelector": f"spec.nodeName!=,spec.schedulerName={name}"}
        return [
            each["metadata"] for each in kube.call("GET", "/api/v1/pods", params=query)["items"]
        ]

    bridge.start(partition=busy.PARTITION, tenants=busy.TENANTS)

    until(lambda: len(placed()) == fit)
    for meta in placed()[:6]:
        path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}/status"
        kube.call("PATCH", path, {"status": {"phase": "Succeeded"}})
    until(lambda: len(placed()) == fit + 6)
    jobs = slurm.jobs(name, live=False)
    assert len(jobs) <= 1.1 * (fit + 6)
    for job in jobs:
        for member in json.loads(job["admin_comment"])["members"]:
            charged = {"user": job["user_name"], "account": job["account"]}
            assert charged == busy.TENANTS[member["namespace"]]
    assert {job_id: [slurm.state(job_id)] for job_id in natives} == natives
    assert bridge.calls("POST job/allocate", outcome="ok") > fit / 2
