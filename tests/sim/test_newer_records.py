"""After a rollback, a record that a later release stored is left alone, not treated as absent."""

import contextlib
import json
import re
from unittest import mock

import pytest
import structlog

from bridge.formats.nodes import encode_drain
from bridge.reconcile import queue
from bridge.reconcile.groups.caches import unreadable_records
from bridge.slurmrest.nodes import node_mapping
from bridge.slurmrest.tracking import unreadable_jobs
from tests.sim.guarantees import condition
from tests.sim.scripted import play
from tests.sim.test_reused_ids import NATIVE

DOWN_SECONDS = 20


@contextlib.contextmanager
def logged_warnings():
    log = structlog.testing.CapturingLogger()
    with contextlib.ExitStack() as patches:
        for module in (node_mapping, queue, unreadable_jobs, unreadable_records):
            patches.enter_context(mock.patch.object(module, "log", log))
        yield log.calls


def edit_condition(script, name, old, new):
    found = condition(script.kube.objects["pods", name], "slurm-bridge/Job")
    changed = {**found, "message": found["message"].replace(old, new, 1)}
    script.kube.patch("pods", name, {"status": {"conditions": [changed]}})


def edit_comment(job, old, new):
    job.spec["admin_comment"] = job.comment.replace(old, new, 1)


def events(script, reason):
    """The name of the object of each such event."""
    posts = (line for line in script.world.log if "involvedObject" in line)
    posts = (line for line in posts if f'"reason": "{reason}"' in line)
    return [re.search(r'"name": "([^.]+)', line)[1] for line in posts]


def snapshot(script):
    jobs = [(job.id, job.state, job.comment) for job in script.slurm.history]
    return json.dumps([script.kube.all("pods"), script.kube.all("nodes"), jobs])


def without_reason(before):
    """A snapshot without what changes when the pod `queued` is told why it waits."""
    pods, *rest = json.loads(before)
    (pod,) = (each for each in pods if each["metadata"]["name"] == "queued")
    del pod["metadata"]["resourceVersion"], pod["status"]["message"]
    pod["status"]["conditions"].remove(condition(pod, "PodScheduled"))
    return pods, rest


async def busy_cluster(script):
    """A single pod and a gang fill the nodes, and another pod waits."""
    await script.fill("n1")
    script.world.gang("gang", 2, 4)
    await script.wait(10)
    script.pod("queued", 4)
    await script.wait(70)
    assert (len(script.jobs("RUNNING")), len(script.jobs("PENDING"))) == (2, 1)


def rewrite(script, records, old, new):
    for name in ("n1", "gang-0", "gang-1", "queued") if "conditions" in records else ():
        edit_condition(script, name, f'"version":{old}', f'"version":{new}')
    for job in script.jobs("RUNNING", "PENDING") if "comments" in records else ():
        edit_comment(job, f'"slurmBridge":{old}', f'"slurmBridge":{new}')


@pytest.mark.parametrize("version", ["2", "null"], ids=["later", "damaged"])
@pytest.mark.parametrize("records", ["conditions", "comments", "conditions and comments"])
def test_an_unreadable_record_is_left_alone_and_reported_once(records, version):
    async def steps(script):
        await busy_cluster(script)
        script.world.crash(DOWN_SECONDS)
        rewrite(script, records, 1, version)
        before = snapshot(script)

        with logged_warnings() as logs:
            await script.wait(700)

        if records == "comments":
            assert without_reason(snapshot(script)) == without_reason(before)
            assert script.message_of("queued").startswith("The admin_comment of Slurm job 3 ")
        else:
            assert snapshot(script) == before
        assert events(script, "UnreadableRecord") == ["queued"]
        warnings = [each.args[0] for each in logs]
        assert sorted(warnings) == [
            *["leaving a job alone"] * 3 * ("comments" in records),
            *["leaving a pod alone"] * 4 * ("conditions" in records),
        ]

        rewrite(script, records, version, 1)
        script.world.delete("n1")
        await script.wait(200)

        assert script.node_of("queued") == "n1"
        assert len(script.slurm.history) == 3

    play(steps)


def test_a_job_in_a_cluster_that_this_bridge_lacks_is_not_taken_for_lost():
    async def steps(script):
        await busy_cluster(script)
        script.world.crash(DOWN_SECONDS)
        script.world.delete("queued")
        for name in ("n1", "gang-0", "gang-1"):
            edit_condition(script, name, '"version":1', '"version":1,"backendCluster":"west"')
        script.slurm.wipe()
        before = snapshot(script)

        with logged_warnings() as logs:
            await script.wait(700)

        assert (script.kube.all("pods"), script.slurm.jobs) == (json.loads(before)[0], {})
        assert ["in the cluster west" in each.kwargs["why"] for each in logs] == [True] * 3

    play(steps)


def test_a_pod_with_no_condition_yet_gets_no_second_job_until_the_first_has_ended():
    async def steps(script):
        await busy_cluster(script)
        script.world.crash(DOWN_SECONDS)
        (job,) = script.jobs("PENDING")
        edit_comment(job, '"slurmBridge":1', '"slurmBridge":2')
        absent = {"type": "slurm-bridge/Job", "$patch": "delete"}
        script.kube.patch("pods", "queued", {"status": {"conditions": [absent]}})
        script.pod("another", 4)
        await script.wait(300)
        assert len(script.jobs("PENDING")) == 2
        assert script.message_of("another").startswith("Slurm job")

        script.slurm.end(job, "CANCELLED")
        await script.wait(10)

        assert len(script.jobs("PENDING")) == 2

    play(steps)


@pytest.mark.parametrize("record", ["comment", "another member's condition"])
def test_a_new_pod_that_an_unreadable_record_blocks_says_why(record):
    async def steps(script):
        await script.fill("n1", "n2", "n3")
        script.world.gang("gang", 2, 4)
        await script.wait(10)
        script.world.crash(DOWN_SECONDS)
        if record == "comment":
            edit_comment(*script.jobs("PENDING"), '"slurmBridge":1', '"slurmBridge":2')
        else:
            edit_condition(script, "gang-0", '"version":1', '"version":2')
        script.world.delete("gang-1")
        script.pod("gang-2", 4, gang=("gang", 2))
        await script.wait(100)

        (said,) = script.kube.objects["pods", "gang-2"]["status"]["conditions"]
        assert (said["type"], said["reason"]) == ("PodScheduled", "UnreadableRecord")
        assert "was written by a later release" in said["message"]
        writes = script.world.writes
        await script.wait(100)
        assert script.world.writes == writes

    play(steps)


def test_a_record_that_names_no_owner_blocks_no_group():
    async def steps(script):
        script.world.crash(DOWN_SECONDS)
        comment = 'user said: {"slurmBridge":2,"group":"coscheduling/ns/gang"}'
        script.slurm.submit({**NATIVE, "admin_comment": comment})
        script.world.gang("gang", 2, 1)
        await script.wait(60)
        assert script.node_of("gang-0")
        assert script.node_of("gang-1")

    play(steps)


@pytest.mark.parametrize("end", [20, 50])
def test_a_record_that_names_no_owner_is_in_doubt_for_the_pods_that_name_its_job(end):
    async def steps(script):
        await busy_cluster(script)
        script.world.crash(DOWN_SECONDS)
        for job in script.jobs("RUNNING", "PENDING"):
            job.spec["admin_comment"] = job.comment[:end]
        pods, (_, jobs) = without_reason(snapshot(script))

        await script.wait(400)

        pods_now, (_, jobs_now) = without_reason(snapshot(script))
        assert (pods_now, jobs_now) == (pods, jobs)
        assert script.message_of("queued").startswith("The admin_comment of Slurm job 3 is damaged")

    play(steps)


def test_one_members_later_condition_keeps_the_gangs_job_until_that_pod_has_gone():
    async def steps(script):
        await busy_cluster(script)
        script.world.crash(DOWN_SECONDS)
        edit_condition(script, "gang-0", '"version":1', '"version":2')
        unlabelled = {"labels": {"scheduling.x-k8s.io/pod-group": None}}
        script.kube.patch("pods", "gang-0", {"metadata": unlabelled})
        script.world.delete("gang-1")
        await script.wait(300)
        assert not script.jobs("CANCELLED")

        script.world.delete("gang-0")
        await script.wait(100)

        assert len(script.jobs("CANCELLED")) == 1
        assert script.node_of("queued")

    play(steps)


def test_a_drain_with_an_unknown_cause_stays():
    async def steps(script):
        script.world.cordon("n1", on=True)
        await script.wait(20)
        script.world.crash(DOWN_SECONDS)
        mark = script.slurm.drains["n1"].partition(":")[0]
        script.slurm.drains["n1"] = reason = encode_drain(mark, "a cause of a later release")
        script.world.cordon("n1", on=False)

        with logged_warnings() as logs:
            await script.wait(400)

        assert script.slurm.drains == {"n1": reason}
        assert [each.args[0] for each in logs] == ["leaving a drain alone"]

    play(steps)
