"""An upgrade from a released commit and a rollback to it, with that commit's own code."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.harness.commands import Cli
from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until
from tests.released import COMMITS

ROOT = Path(__file__).parents[2]
WHOLE_NODE = size(8)


@pytest.fixture(params=COMMITS)
def released(request, tmp_path):
    """A program that runs the `slurm-bridge` of that commit."""
    commit, tree = request.param, tmp_path / "released"
    git = ("git", "-c", f"safe.directory={ROOT}", "-C", ROOT)  # under sudo it is another user's
    if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"]).returncode:
        pytest.skip(f"THE UPGRADE IS NOT TESTED: this clone lacks {commit}. Use a full clone.")
    tree.mkdir()
    archive = subprocess.check_output([*git, "archive", commit, "bridge"])
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    python = shlex.join(["env", f"PYTHONPATH={tree}", sys.executable, "-P"])
    where = f"{python} -c 'import bridge; print(bridge.__file__)'"
    assert subprocess.check_output(where, shell=True, text=True).startswith(str(tree))
    (program := tree / "run").write_text(f'#!/bin/sh\nexec {python} -m bridge "$@"\n')
    program.chmod(0o755)
    return program


class Site:
    """Four nodes with no kubelet, and the real one."""

    def __init__(self, bridge, pods, kube, slurm, nodes):
        self.bridge, self.pods, self.kube, self.slurm = bridge, pods, kube, slurm
        self.nodes, self.name = nodes, pods.namespace

    def cordon(self, *, on):
        self.kube.patch_node(self.nodes[-1], {"spec": {"unschedulable": on}})
        until(lambda: bool(self.slurm.drain(self.nodes[-1])) == on)

    def begin(self, prefix):
        """A pod and a gang run, a pod and a gang are queued, and a node is drained."""
        self.cordon(on=True)
        self.running = self.pods.create(f"{prefix}-running", job={"partition": "slurm-bridge"})
        self.gang = Gang(self.pods, 3, f"{prefix}-gang").fill(resources=WHOLE_NODE)
        self.running.running()
        bound(self.gang)
        self.queued_gang = Gang(self.pods, 2, f"{prefix}-queued").fill(resources=WHOLE_NODE)
        queued = self.pods.create(f"{prefix}-queued", resources=WHOLE_NODE, job={"timelimit": "9"})
        self.waiting = {pod: until(pod.job_id) for pod in (*self.queued_gang, queued)}
        until(lambda: "drain" in self.kube.node_annotation(self.nodes[-1], "state"))

    def state(self):
        pods = {
            pod.uid: (pod.untouched(), pod.node(), pod.job_id(), self._condition(pod))
            for pod in (self.running, *self.gang, *self.waiting)
        }
        jobs = {
            job["job_id"]: (job["job_state"], job["nodes"], self._record(job))
            for job in self.slurm.jobs(self.name, live=False)
        }
        nodes = {name: (self.slurm.drain(name), self.kube.taints(name)) for name in self.nodes}
        return pods, jobs, nodes, self.kube.taints("h1"), self.running.phase()

    @staticmethod
    def _condition(pod):
        """An upgrade adds some keys to a queued pod's record, and changes nothing else."""
        condition = pod.condition("slurm-bridge/Job")
        record = json.loads(condition["message"])
        if record["stage"] == "queued":
            for key in ("queue", "charge", "timeLimit", "timeLimitSource"):
                record.pop(key, None)
        return {**condition, "message": record}

    @staticmethod
    def _record(job):
        """A queued job of 2a7ce1e excludes a drained node. Later releases amend that in place."""
        record = json.loads(job["admin_comment"])
        if "PENDING" in job["job_state"]:
            del record["terms"]["excluded"]
        return record

    def switch_to(self, program):
        """Restart the bridge as `program`, or as this checkout if that is None."""
        until(lambda: self.running.phase() == "Running")
        before = self.state()
        assert self.bridge.stop() == 0
        self.bridge.start(command=program)
        until(lambda: self.bridge.metric("jobs") == 4)
        self.bridge.settle(15)
        assert self.state() == before
        for metric in ("jobs_requested", "jobs_released", "pods_deleted", "node_changes"):
            assert self.bridge.metric(f"{metric}_total") == 0

    def finish(self):
        """The pods that the other release began with must finish, on the same jobs."""
        jobs, gang_job = self.slurm.ids(self.name, live=False), shared_job_id(self.gang)
        node, rank = self.gang[0].node(), self.gang[0].rank()
        self.gang[0].remove()
        name = self.gang[0].name.rpartition("-")[0]
        self.gang[0] = replacement = Gang(self.pods, 3, name).add("new", resources=WHOLE_NODE)
        assert (until(replacement.node), replacement.rank(), replacement.job_id()) == (
            node,
            rank,
            gang_job,
        )

        self.running.delete()
        for pod in self.gang:
            pod.finish()
        until(lambda: self.slurm.state(gang_job) == "CANCELLED")
        # 2a7ce1e does not wake Slurm's scheduler, so its pods would wait for a backfill.
        self.slurm.call("POST", f"node/{self.nodes[0]}", {})
        bound(self.waiting)
        assert {pod: pod.job_id() for pod in self.waiting} == self.waiting

        self.cordon(on=False)
        for pod in self.waiting:
            pod.finish()
        until(lambda: not self.slurm.ids(self.name))
        assert self.slurm.ids(self.name, live=False) == jobs


def test_an_upgrade_and_a_rollback_disturb_nothing(released, bridge, pods, kube, slurm, pool, name):
    site = Site(bridge, pods, kube, slurm, pool(4))
    bridge.start(command=released, partition=name, leaderElection=True)
    site.begin("old")

    site.switch_to(None)
    assert all('"queue"' in pod.condition("slurm-bridge/Job")["message"] for pod in site.waiting)
    site.finish()
    site.begin("new")

    site.switch_to(released)
    site.finish()


def test_what_a_later_release_stored_is_left_alone(bridge, admin, pods, kube, slurm, pool, name):
    (node,) = pool()
    bridge.start(partition=name)
    running = pods.create("running", resources=WHOLE_NODE)
    until(running.node)
    queued = pods.create("queued", resources=WHOLE_NODE)
    jobs = [running.job_id(), until(queued.job_id)]
    bridge.stop()
    for job_id in jobs:
        comment = slurm.job(job_id)["admin_comment"].replace(":1,", ":2,", 1)
        slurm.call("POST", f"job/{job_id}", {"admin_comment": comment})
    conditions = queued.get()["status"]["conditions"]
    for each in conditions:
        each["message"] = each["message"].replace('"version":1', '"version":2')
    kube.call("PATCH", f"{queued.path}/status", {"status": {"conditions": conditions}})
    before = [running.get(), queued.get()]

    bridge.start()

    assert "was written by a later release" in queued.event("UnreadableRecord")
    bridge.settle()
    assert [running.get(), queued.get()] == before
    assert slurm.ids(name) == slurm.ids(name, live=False) == jobs
    assert kube.node_annotation(node, "native-use") == "cpu=0,memory=0Mi,gpu=0"
    uninstaller = Cli(admin.env, f"--config={bridge.config}")
    refusal = uninstaller.run("uninstall", "--dry-run", code=1).stderr
    assert f"The admin_comment of Slurm job {jobs[0]} was written by a later release" in refusal
