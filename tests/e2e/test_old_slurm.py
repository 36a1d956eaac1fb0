"""What is different on a Slurm from before external jobs."""

import pytest

from tests.e2e.harness.bridge import TRUSTED
from tests.e2e.harness.gangs import Gang, shared_job_id
from tests.e2e.harness.waiting import until

pytestmark = pytest.mark.old_slurm


def test_a_batch_job_holds_the_node_and_start_up_names_what_is_lacking(bridge, pods, slurm, kube):
    bridge.start()

    members = Gang(pods, 2).fill()

    assert {pod.running() for pod in members} == {shared_job_id(members)}
    job = slurm.job(shared_job_id(members))
    assert (job["batch_flag"], job["requeue"], job["batch_host"]) == (True, False, "h1")
    (reached,) = (each for each in bridge.records() if "api" in each)
    assert (reached["api"], reached["slurm"][:5]) == ("v0.0.42", "24.11")
    (lacks,) = (each["lacks"] for each in bridge.records() if "lacks" in each)
    for feature in (
        "external jobs",
        "the fast path",
        "the registration of nodes",
        "groups by name",
    ):
        assert feature in lacks


def test_no_group_name_is_sent_since_that_kills_slurmrestd(bridge, pods, slurm):
    bridge.start(tenants=TRUSTED)

    pod = pods.create(job={"user-id": "alice", "group-id": "alice"})

    pod.waits("write the group's number")
    pod.annotate({"group-id": "2001"})
    assert slurm.job(pod.running())["group_name"] == "alice"
    assert (
        slurm.job(until(pods.create("other", job={"user-id": "bob"}).job_id))["user_name"] == "bob"
    )


def test_a_node_that_asks_for_registration_is_told_why_not(bridge, kube, labelled_node):
    node = labelled_node()

    bridge.start(partition=None)

    assert "needs Slurm's API v0.0.44" in until(lambda: kube.node_annotation(node, "reason"))


def test_no_bind_until_the_nodes_prolog_has_run(slurm_conf, bridge, pods, lab, name):
    done, prolog = lab.directory / f"etc/{name}.done", lab.directory / f"etc/{name}"
    prolog.write_text(f"""#!/bin/sh
        for _ in $(/bin/seq 600); do [ -e /etc/slurm/{done.name} ] && exit; /bin/sleep 0.1; done""")
    prolog.chmod(0o755)
    slurm_conf(f"Prolog=/etc/slurm/{name}\nPrologFlags=Alloc")
    bridge.start()
    pod = pods.create()

    pod.waits("Slurm is preparing them")
    assert pod.node() is None
    done.touch()

    assert pod.running()
