"""How pods ended, in their jobs' admin_comment and in sacct."""

import json

import pytest

from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.outcomes import charged, documented_sacct_lines, exit_with, results
from tests.e2e.harness.waiting import until
from tests.e2e.test_upgrade import released  # noqa: F401

ON_KUBELET = {"partition": "slurm-bridge"}


def outcome_in(comment):
    record = json.loads(comment)
    return record.get("exitCode"), record.get("reason"), record.get("failedPod")


def released_with(slurm, job_id):
    until(lambda: slurm.state(job_id) == "CANCELLED")
    return outcome_in(slurm.job(job_id)["admin_comment"])


@pytest.mark.core
def test_the_admin_comment_has_the_result_of_a_real_container(bridge, pods, slurm):
    bridge.start()
    good, bad = pods.create("good", "true"), pods.create("bad", "exit 3")

    assert released_with(slurm, until(good.job_id)) == (0, "Completed", None)
    assert released_with(slurm, until(bad.job_id)) == (3, "Error", None)


@pytest.mark.parametrize("released", ["2a7ce1e"], indirect=True)
def test_the_first_release_reads_a_record_with_an_outcome(
    released, bridge, pods, slurm, pool, name  # noqa: F811
):  # fmt: skip
    pool()
    bridge.start(partition=name)
    done, left = pods.create("done"), pods.create("left")
    bound([done, left])
    done_id, left_id = until(done.job_id), until(left.job_id)
    exit_with(done, 3)
    released_with(slurm, done_id)
    bridge.kill()
    # As if the bridge had been killed between the write and the release.
    written, record = (slurm.job(each)["admin_comment"] for each in (done_id, left_id))
    with_outcome = record.removesuffix("}") + written[written.index(',"exitCode"') :]
    slurm.call("POST", f"job/{left_id}", {"admin_comment": with_outcome})
    exit_with(left, 3)

    bridge.start(command=released)

    assert released_with(slurm, left_id) == (3, "Error", None)


def test_sacct_tells_each_kind_of_end(bridge, pods, slurm, lab, pool, kube, name):
    pool(2)
    bridge.start(partition=name, poolIdleSeconds=1)
    evicted = pods.create("evicted", job=ON_KUBELET)
    cancelled = pods.create("cancelled", job={"job-name": f"{name}/it's \\ so"})
    good, oom, deleted, tidied = map(pods.create, ("good", "oom", "deleted", "tidied"))
    pooled = pods.create("pooled", meta={"annotations": {"slurm-bridge/pool": "small"}})
    gang = Gang(pods, 3).fill(resources=size(1))
    bound([good, oom, deleted, tidied, pooled, cancelled, *gang])
    ids = {pod: until(pod.job_id) for pod in (good, oom, deleted, tidied, pooled)}
    gang_id = shared_job_id(gang)
    evicted_id, cancelled_id = evicted.running(), cancelled.job_id()

    good.finish()
    exit_with(oom, 137, "OOMKilled")
    exit_with(pooled, 9)
    deleted.remove()
    tidied.finish()
    tidied.delete()
    kube.call("POST", f"{evicted.path}/eviction", {"metadata": {"name": evicted.name}})
    slurm.cancel(cancelled_id)
    until(lambda: not cancelled.untouched())
    exit_with(cancelled, 143)
    exit_with(gang[0], 1, at="2026-01-01T00:00:05Z")
    exit_with(gang[2], 137, "OOMKilled", at="2026-01-01T00:00:02Z")
    gang[2].delete()
    gang[1].finish()

    assert released_with(slurm, ids[oom]) == (137, "OOMKilled", None)
    assert released_with(slurm, ids[deleted]) == (None, "Deleted", None)
    assert released_with(slurm, evicted_id) == (0, "Evicted", None)
    assert released_with(slurm, gang_id) == (137, "OOMKilled", "gang-2")
    until(lambda: len(results(lab, name)) == 8)
    assert results(lab, name) == {
        "good": ("0:0", "Completed"),
        "tidied": ("0:0", "Completed"),
        "oom": ("137:0", "OOMKilled"),
        "deleted": ("0:15", "Deleted"),
        "evicted": ("0:15", "Evicted"),
        "it's \\ so": ("143:0", "SlurmJobCancelled"),
        "gang": ("137:0", "OOMKilled in gang-2"),
        "pool/small": ("0:0", "PoolClosed"),
    }
    stored = lab.slurm.run("sacct", "-XnP", f"-j{cancelled_id}", "-o", "AdminComment")
    assert outcome_in(stored) == (143, "SlurmJobCancelled", None)
    table, one_job = documented_sacct_lines()
    assert [f"{name}/oom", "137:0", "OOMKilled"] in [
        line.split()[1:] for line in lab.slurm.run(*table).splitlines()
    ]
    shown = lab.slurm.run(*(str(gang_id) if each == "4217" else each for each in one_job))
    assert outcome_in(shown) == (137, "OOMKilled", "gang-2")


def test_a_gang_that_has_shrunk_and_a_heterogeneous_one_get_their_results(
    bridge, pods, slurm, lab, labelled_node, admin, name
):
    nodes = [labelled_node() for _ in range(4)]
    bridge.start(gangHoldSeconds=0)
    until(lambda: all(map(slurm.node, nodes)))
    shrinking, mixed = Gang(pods, 2, "shrinking").fill(resources=size(8)), Gang(pods, 2, "mixed")
    bound(shrinking)
    members = [mixed.add(0, resources=size(4)), mixed.add(1, resources=size(8))]
    shrinking[1].finish()
    until(lambda: slurm.job(shrinking[0].job_id())["resize_time"]["number"])
    until(lambda: all(each.node() for each in members), 90)
    assert slurm.job(members[0].job_id())["het_job_id"]["number"]

    exit_with(shrinking[0], 4)
    exit_with(members[1], 5)
    members[0].finish()

    until(lambda: len(results(lab, name)) == 2)
    assert results(lab, name) == {
        "shrinking": ("4:0", "Error in shrinking-0"),
        "mixed": ("5:0", "Error in mixed-1"),
    }
    (used,) = admin.json("usage", "--since=1h")
    assert used["jobs"] == 2
    assert used["cpuHours"] == pytest.approx(charged(lab, name)["cpu"], abs=1e-4)


def test_a_slurmdbd_that_hangs_holds_no_node_and_a_restart_loses_no_result(
    bridge, pods, slurm, lab, pool, name
):
    pool()
    bridge.start(partition=name, slurmConnections=2)
    queue = [pods.create("first", resources=size(8))]
    until(queue[0].node)
    lab.daemons["slurmdbd"].pause()
    try:
        for number in (1, 2):
            queue.append(pods.create(f"next-{number}", resources=size(8)))
            exit_with(queue[-2], number)
            until(queue[-1].node)
            until(lambda: "cannot write outcomes to slurmdbd yet" in bridge.log.read_text())
        bridge.kill()
    finally:
        lab.daemons["slurmdbd"].resume()

    bridge.start()

    until(lambda: len(results(lab, name)) == 2)
    assert results(lab, name) == {"first": ("1:0", "Error"), "next-1": ("2:0", "Error")}
