"""The commands that read accounting and events: `usage`, and the others for deleted pods."""

import csv
import io

import pytest

from tests.e2e.harness.clusters import CLUSTERS
from tests.e2e.harness.commands import Cli
from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.kube import JOB
from tests.e2e.harness.outcomes import charged, exit_with, results
from tests.e2e.harness.waiting import until


def ended(cli, *options):
    """By name: the state, the reason, the exit code and whether the pods have gone."""
    rows = ((row, row["result"] or {}) for row in cli.json("queue", "--ended", *options))
    return {
        r["name"]: (r["state"], e.get("reason"), e.get("exitCode"), r["deleted"]) for r, e in rows
    }


def test_deleted_pods_are_known_from_events_and_then_from_accounting(
    university, bridge, pods, kube, lab, pool, user, admin, name
):
    pool(2)
    bridge.start(partition=name)
    # It is told to stop half-way through its minute, since it asks for so long a grace period.
    job = {"timelimit": "1", "partition": "slurm-bridge", "qos": university.debug}
    late = pods.create("late", job=job, terminationGracePeriodSeconds=40)
    pods.object(JOB, "sweep", {"backoffLimit": 0, "template": pods.manifest()})
    of_job = next(each for each in pods.listed(2) if each.name != "late")
    good, kept, held = (
        pods.create("good"),
        pods.create("kept"),
        pods.create("held", job={"priority": "0"}),
    )
    pooled = pods.create("pooled", meta={"annotations": {"slurm-bridge/pool": "small"}})
    gang, other = Gang(pods, 2).fill(), university.biology_pods.create("other")
    bound([of_job, good, kept, pooled, other, *gang])
    late_id, gang_id = late.running(), shared_job_id(gang)
    lab.slurm.run("scancel", str(until(held.job_id)))
    for pod, code in ((of_job, 2), (kept, 3), (pooled, 4), (gang[1], 5), (other, 6)):
        exit_with(pod, code)
    good.finish()
    gang[0].finish()
    for pod in (of_job, good, pooled, other, *gang):
        pod.delete()
    for pod in (late, of_job, good, pooled, *gang):
        until(lambda: pod.events("Ended"), 90)  # noqa: B023

    lasting = {
        "late": ("FAILED", "SlurmJobTimeout", 0, True),
        of_job.name: ("FAILED", "Error", 2, True),
        "good": ("COMPLETED", "Completed", 0, True),
        "kept": ("FAILED", "Error", 3, False),
        "gang": ("FAILED", "Error", 5, True),
    }
    assert ended(user) == ended(admin) == {**lasting, "pooled": ("FAILED", "Error", 4, True)}
    assert "FAILED - (Error, exit 3)" in user.text("queue", "--ended")
    for argument in ("late", str(late_id)):
        said = user.text("explain", argument)
        assert f"{name}/late is FAILED as Slurm job {late_id} on h1" in said
        assert f"Slurm job {late_id} reaches its time limit at" in said
    said = " ".join(user.run("logs", "late", code=1).stderr.split())
    assert "has no logs, since kubelet deletes them" in said
    assert "SlurmJobTimeout" in said
    assert "Error, with exit code 2" in user.text("explain", "job/sweep")
    assert "was cancelled" in user.text("explain", "held")
    assert "There is no pod" in user.text("explain", "never", code=1)

    until(lambda: results(lab, name).keys() >= lasting.keys())
    kube.call("DELETE", f"{pods.path}/events")  # as they expire

    assert ended(user) == {"kept": lasting["kept"]}
    assert ended(admin, "--since=1d") == lasting
    assert results(lab, name)["late"] == ("0:15", "SlurmJobTimeout")
    said = admin.text("explain", "late")
    assert f"for the user alice and the account {university.physics}" in said
    assert "SlurmJobTimeout" in said
    assert "Error in gang-1, with exit code 5" in admin.text("logs", str(gang_id), code=1)


def test_usage_agrees_with_sacct(university, bridge, pods, lab, pool, slurm, cluster_env, name):
    pool(2, gpus=2)
    bridge.start(partition=name)
    cli = Cli(cluster_env[0], f"--config={bridge.config}")
    native = slurm.submit(partition=name, user_id="alice", group_id="alice")
    physics = [pods.create(resources=size(3, 1, "2Gi")), *Gang(pods, 2).fill(resources=size(2))]
    biology = university.biology_pods.create(resources=size(1, 0, "512Mi"))
    bound([*physics, biology])

    def hours(*options):
        return {(r["namespace"], r["account"], r["user"]): r for r in cli.json("usage", *options)}

    def running_jobs_count():
        found = hours("--since=1h")
        return len(found) == 2 and all(each["cpuHours"] for each in found.values())

    until(running_jobs_count)
    for pod in (*physics, biology):
        pod.finish()
    slurm.cancel(native)
    until(lambda: len(results(lab, name)) == 2 and results(lab, university.biology))

    found = hours("--since=2020-01-01", "--by=namespace,account", "--by=User")
    keys = (name, university.physics, "alice"), (university.biology, university.biology, "bob")
    assert {key: each["jobs"] for key, each in found.items()} == {keys[0]: 2, keys[1]: 1}
    for key in keys:
        expected = [charged(lab, key[0])[each] for each in ("cpu", "gres/gpu", "mem")]
        shown = [found[key][each] for each in ("cpuHours", "gpuHours", "memoryGibHours")]
        assert shown == pytest.approx(expected, abs=1e-4)
    assert found[keys[0]]["gpuHours"] > 0
    rows = [*csv.reader(io.StringIO(cli.run("usage", "--since=1d", "--by=user", "-ocsv").stdout))]
    assert [row[:2] for row in rows] == [["user", "jobs"], ["alice", "2"], ["bob", "1"]]
    assert "TOTAL 3" in cli.text("usage", "--since=1d", "--by=account")
    assert [*hours("--since=1d", f"--namespace={name}")] == [(name, None, None)]
    assert hours("--since=2d", "--until=1d") == {}


def test_with_a_cluster_that_has_no_accounting(clusters, bridge, pods, lab, admin, name):
    bridge.start()
    east, west = (pods.create(c.name, meta={"annotations": {CLUSTERS: c.name}}) for c in clusters)
    bound([east, west])
    west_id = until(west.job_id)
    for code, pod in enumerate((east, west), 1):
        exit_with(pod, code)
        pod.delete()
        pod.event("Ended")

    until(lambda: '"exitCode":2' in clusters.west.slurm.job(west_id)["admin_comment"])
    assert until(lambda: results(lab, name)) == {"east": ("1:0", "Error")}
    rows = admin.json("queue", "--ended")
    assert [(r["cluster"], r["result"]["exitCode"]) for r in rows] == [("east", 1), ("west", 2)]
    assert [*ended(admin, "--cluster=west")] == ["west"]
    assert "Error, with exit code 2" in admin.text("explain", f"west/{west_id}")
    assert "west: `usage` needs Slurm's accounting" in admin.text("usage", "--since=1h", code=1)
    (used,) = admin.json("usage", "--since=1h", "--cluster=east", "--by=cluster")
    assert (used["cluster"], used["jobs"]) == ("east", 1)
    assert "slurmdbd" not in bridge.log.read_text()


@pytest.mark.flux
def test_with_flux(flux, bridge, pods, kube, admin):
    bridge.start()
    bridge.write_config()
    good, oom, deleted = map(pods.create, ("good", "oom", "deleted"))
    bound([good, oom, deleted])
    ids = [until(pod.job_id) for pod in (good, oom, deleted)]
    good.finish()
    exit_with(oom, 137, "OOMKilled")
    deleted.remove()
    assert [flux.result(each)[0] for each in ids] == ["COMPLETED", "FAILED", "CANCELED"]
    shown = flux.run("jobs", "-a", "-no", "{id} {name} {result} {returncode} {user.outcome}")
    assert "oom FAILED 137 OOMKilled" in shown
    good.delete()
    oom.delete()
    assert f"Flux job {flux.f58(ids[1])} was OOMKilled" in oom.event("Ended")
    good.event("Ended")
    kube.call("DELETE", f"{pods.path}/events")

    assert ended(admin) == {
        "good": ("COMPLETED", "Completed", 0, True),
        "oom": ("FAILED", "OOMKilled", 137, True),
        "deleted": ("FAILED", "Deleted", None, True),
    }
    assert "OOMKilled, with exit code 137" in admin.text("explain", flux.f58(ids[1]))
    assert "Flux keeps no lasting accounts" in admin.text("usage", "--since=1h", code=1)
