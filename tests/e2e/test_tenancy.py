"""What a namespace may ask of Slurm, and who is charged. There is no webhook here."""

import time

import pytest

from tests.e2e.harness.kube import JOB, PREFIX
from tests.e2e.harness.waiting import until

HELD = {"priority": "0"}


@pytest.fixture
def accounts(lab, slurm_conf, name):
    """Alice has the account, and the QOS, named after the test. Slurm enforces its limits."""
    for args in (
        f"add qos {name} MaxJobsPerUser=1 MaxWall=10",
        f"add account {name},{name}-other",
        f"add user alice account={name} qos={name}",
        f"add user bob account={name}-other",
    ):
        lab.slurm.run("sacctmgr", "--immediate", *args.split())
    slurm_conf("AccountingStorageEnforce=associations,limits,qos")
    return {name: {"user": "alice", "account": name, "qos": name}}


def test_by_default_a_pod_cannot_choose_its_user_or_group_or_raise_its_priority(
    bridge, pods, slurm, name
):
    bridge.start()
    cases = {"user-id": "user.allowed", "group-id": "group.allowed", "priority": "priority.max"}

    for key, setting in cases.items():
        pod = pods.create(key, job={key: "2001"})

        assert pod.waits(f"`tenants.{name}.{setting}`")["reason"] == "NotAllowed"
        assert setting in pod.event("FailedScheduling")
    assert slurm.ids(name, live=False) == []
    assert bridge.metric("pods_waiting", reason="NotAllowed") == len(cases)
    pod.delete(0)
    until(lambda: bridge.metric("pods_waiting") == len(cases) - 1)


def test_another_teams_names_are_refused_on_a_pod_and_on_its_owner(bridge, pods, slurm, name):
    own = {"user": "alice", "account": "physics", "qos": "normal", "partition": "slurm-bridge"}
    bridge.start(
        tenants={name: own, "other": {"user": "bob", "account": "art", "reservation": "r"}}
    )
    theirs = {"user-id": "bob", "account": "art", "qos": "high", "partition": "simulated"}

    for key, value in {**theirs, "reservation": "r"}.items():
        message = pods.create(key, job={key: value}).waits(f"'{value}'")["message"]
        assert f"`tenants.{name}.{key.removesuffix('-id')}.allowed`" in message
    template = pods.manifest(meta={"labels": {"of": "job"}})
    pods.object(JOB, "job", {"template": template}, annotations={f"{PREFIX}account": "art"})

    pods.listed(1, labelSelector="of=job")[0].waits("It may use: physics.")
    assert slurm.ids(name, live=False) == []


def test_sacct_and_sshare_charge_the_tenant_and_a_qos_limit_holds_a_pod(
    accounts, bridge, pods, pool, lab, slurm, name
):
    pool()
    bridge.start(partition=name, tenants=accounts)
    first = pods.create("first")
    until(first.node)

    second = pods.create("second")

    held = second.waits("so it can start when some end (QOSMaxJobsPerUserLimit)")
    assert held["reason"] == "WaitingForSlurm"

    def usage(user):
        fields = ("--noheader", "--parsable2", "--format=User,RawUsage", f"--users={user}")
        rows = lab.slurm.run("sshare", *fields, f"--accounts={name},{name}-other").split()
        return int(dict(row.split("|") for row in rows)[user])

    started = slurm.job(first.job_id())["start_time"]["number"]
    until(lambda: time.time() > started + 3)  # usage counts in whole seconds
    first.finish()
    assert until(second.node)
    until(lambda: usage("alice") > 0)
    assert usage("bob") == 0
    sacct = ("sacct", "-nPX", f"--jobs={first.job_id()}", "--format=User,Group,Account,QOS")
    until(lambda: lab.slurm.run(*sacct).strip() == f"alice|alice|{name}|{name}")


def test_an_edit_does_not_get_round_a_qos_limit(accounts, bridge, pods, pool, slurm, name):
    """Slurm would lift the limit for an update that is made as the bridge's own user."""
    pool()
    bridge.start(partition=name, tenants=accounts)
    pod = pods.create(job={"timelimit": "5", **HELD})
    until(pod.job_id)

    pod.annotate({"timelimit": "20"})

    until(lambda: slurm.jobs(name) and slurm.jobs(name)[0]["time_limit"]["number"] == 20)
    slurm.release(*slurm.ids(name))
    pod.waits("QOSMaxWallDurationPerJobLimit")
    assert not pod.node()


def test_a_priority_class_is_mapped(bridge, pods, slurm, lab, pool, cluster_objects, name):
    pool()
    lab.slurm.run("sacctmgr", "--immediate", "add", "qos", name)
    cluster_objects("/apis/scheduling.k8s.io/v1/priorityclasses", name, value=5)
    tenant = {"priority": 10, "priorityClasses": {name: {"priority": 500, "qos": name}}}
    bridge.start(partition=name, tenants={"e2e-*": tenant})

    urgent, plain = pods.create("urgent", priorityClassName=name), pods.create("plain")

    jobs = [slurm.job(until(pod.job_id)) for pod in (urgent, plain)]
    found = [(job["priority"]["number"], job["qos"]) for job in jobs]
    assert found == [(500, name), (10, "normal")]


def test_a_queued_job_is_released_when_its_user_is_no_longer_allowed(bridge, pods, slurm, name):
    bridge.start(tenants={name: {"user": {"allowed": ["alice", "bob"]}}})
    pod = pods.create(job={**HELD, "user-id": "bob"})
    job_id = until(pod.job_id)
    bridge.stop()

    bridge.start(tenants={name: {"user": "alice"}})

    until(lambda: slurm.state(job_id) == "CANCELLED")
    pod.waits("may not use the user 'bob'")
    assert pod.untouched()


def test_a_pod_that_presets_its_node_is_deleted_unless_it_was_there_first(
    bridge, pods, slurm, pool, name
):
    (node,) = pool()
    earlier = pods.create("earlier", nodeName=node)
    bridge.start()
    assert "has no Slurm job" in earlier.event("NoSlurmJob")

    pod = pods.create(nodeName=node)

    assert "bypasses Slurm by setting nodeName" in pod.event("SlurmJobBypassed")
    assert not pod.untouched()
    assert earlier.untouched()
    assert slurm.ids(name, live=False) == []


def test_a_pod_that_is_resized_past_its_job_is_deleted(bridge, pods, kube, pool, name):
    pool()
    bridge.start(partition=name)
    within_job, not_granted, over_job = map(pods.create, ("within", "not-granted", "over"))
    until(lambda: within_job.node() and not_granted.node() and over_job.node())

    for pod, cpu in ((within_job, "900m"), (not_granted, "3"), (over_job, "3")):
        kube.call(*pod.resizing(cpu))
    for pod, cpu in ((within_job, "900m"), (over_job, "3")):  # as kubelet does when it grants one
        granted = {"name": "main", "state": {"running": {}}, "allocatedResources": {"cpu": cpu}}
        kube.call("PATCH", f"{pod.path}/status", {"status": {"containerStatuses": [granted]}})

    assert "resized to more than Slurm job" in over_job.event("SlurmJobOutgrown")
    assert not over_job.untouched()
    assert within_job.untouched()
    assert not_granted.untouched()
