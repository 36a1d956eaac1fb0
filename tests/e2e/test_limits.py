"""Slurm's accounting limits still apply after an edit, and a freed submit slot is used."""

import pytest

from tests.e2e.harness.waiting import until


@pytest.fixture
def limited(lab, slurm_conf, name):
    """Alice may have 2 jobs of 10 minutes."""
    for args in (
        f"add account {name}",
        f"add user alice account={name} MaxSubmitJobs=2",
        f"add qos {name} MaxWall=10",
        f"modify account {name} set qos={name} defaultqos={name}",
    ):
        lab.slurm.run("sacctmgr", "--immediate", *args.split())
    slurm_conf("AccountingStorageEnforce=associations,limits,qos")
    return {name: {"user": "alice", "account": name}}


def test_a_users_job_is_edited_in_place_and_stays_under_max_wall(
    limited, bridge, pods, pool, slurm, kube, name
):
    tainted, _ = pool(2)
    bridge.start(partition=name, tenants=limited)
    pod = pods.create(job={"timelimit": "30"})
    pod.waits("QOSMaxWallDurationPerJobLimit")
    first = pod.job_id()

    pod.annotate({"timelimit": "20"})
    until(lambda: slurm.job(first)["time_limit"]["number"] == 20)
    kube.patch_node(tainted, {"spec": {"taints": [{"key": "repair", "effect": "NoSchedule"}]}})
    until(lambda: slurm.job(first)["excluded_nodes"] == tainted)

    until(lambda: slurm.job(first)["state_reason"] == "QOSMaxWallDurationPerJobLimit")
    pod.annotate({"timelimit": "5"})
    until(pod.node)
    assert (pod.job_id(), slurm.job(first)["time_limit"]["number"]) == (first, 5)


def test_a_job_of_the_tokens_own_user_is_replaced_and_so_stays_under_max_time(
    bridge, pods, pool, lab, slurm, name
):
    pool()
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "MaxTime=10")
    bridge.start(partition=name)
    pod = pods.create(job={"timelimit": "30"})
    first = until(pod.job_id)

    pod.annotate({"timelimit": "20"})

    until(lambda: pod.node() or pod.job_id() not in (0, first))
    assert not pod.node()
    until(lambda: slurm.job(pod.job_id())["state_reason"] == "PartitionTimeLimit")


def test_a_free_slot_under_max_submit_jobs_goes_to_the_next_pod(limited, bridge, pods, pool, name):
    pool()
    bridge.start(partition=name, tenants=limited)
    running = [pods.create(f"r{number}", job={"timelimit": "5"}) for number in range(2)]
    until(lambda: all(pod.node() for pod in running))
    refused = []
    for number in range(3):
        refused.append(pods.create(f"w{number}", job={"timelimit": "5"}))
        assert refused[-1].waits("job submit limit")["reason"] == "RefusedBySlurm"

    running[0].finish()

    until(refused[0].node)
    assert [pod.job_id() for pod in refused[1:]] == [0, 0]
