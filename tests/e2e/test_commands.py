"""queue, explain, nodes, logs and cancel."""

import json
import subprocess
import sys
from pathlib import Path

from tests.e2e.harness.commands import Cli
from tests.e2e.harness.kube import JOB, JOB_LABEL, PREFIX
from tests.e2e.harness.waiting import until


def cpus(count, **more):
    return {"limits": {"cpu": str(count), "memory": "32Mi", **more}}


def in_gang(size):
    return {"labels": {"scheduling.x-k8s.io/pod-group": "g", "fluence.group-size": str(size)}}


def test_queue_shows_pods_and_gangs_to_a_user_and_more_to_an_admin(
    bridge, pods, pool, name, user, admin
):
    (node,) = pool(cpus=2)
    bridge.start(partition=name)
    first = pods.create("first", resources=cpus(2), job={"timelimit": "30"})
    until(first.node)
    second = pods.create("second-" + "x" * 90, resources=cpus(2), job={"timelimit": "30"})
    pods.create("member", meta=in_gang(3)).waits("has 1 of its 3")
    second.waits("UTC")

    rows = user.json("queue")

    assert [(r["jobId"], r["state"], r["reason"], r["nodes"], r["size"]) for r in rows] == [
        (first.job_id(), "STARTING", None, [node], 1),
        (second.job_id(), "PENDING", "Resources", [], 1),
        (None, "WAITING", "WaitingForGang", [], 3),
    ]
    assert rows[1]["expectedStart"][:16] == rows[0]["endTime"][:16]
    assert rows[0]["partition"] is None
    assert "g 1/3 WAITING - (WaitingForGang)" in user.text("queue")
    assert "cannot list" in user.text("queue", "-A", code=1)
    assert [(r["partition"], r["slurmState"]) for r in admin.json("queue", "-A")[:2]] == [
        (name, "RUNNING"),
        (name, "PENDING"),
    ]


def test_queue_watch_prints_each_change(bridge, pods, pool, slurm, name, user, tmp_path):
    pool()
    bridge.start(partition=name)
    pod, output = pods.create(job={"priority": "0"}), tmp_path / "output"
    watch = user.start("queue", "--watch", output=output)
    try:
        until(lambda: "(JobHeld" in output.read_text())
        slurm.release(pod.job_id())
        until(lambda: "STARTING" in output.read_text())
        pod.remove()
        until(lambda: "GONE" in output.read_text())
    finally:
        watch.kill()


def test_the_commands_are_a_kubectl_plugin(kube, pods, name):
    env = {**kube.env, "PATH": f"{Path(sys.executable).parent}:{kube.env['PATH']}"}
    context = kube.kubectl("config", "current-context").strip()
    args = ["kubectl", "slurm-bridge", "queue", "-n", name, "-o", "json", "--context"]

    def run(context):
        return subprocess.run([*args, context], env=env, capture_output=True, timeout=60)

    assert json.loads(run(context).stdout) == {"items": []}
    assert run("elsewhere").returncode == 2


def test_nodes_shows_both_sides_and_what_is_free(bridge, pods, pool, kube, name, admin):
    busy, cordoned, slurm_only = pool(3, gpus=4)
    kube.call("DELETE", f"/api/v1/nodes/{slurm_only}")
    kube.patch_node(cordoned, {"spec": {"unschedulable": True}})
    bridge.start(partition=name, drainNodes=False)
    pod = pods.create(resources=cpus(3, **{"nvidia.com/gpu": "1"}))
    assert until(pod.node) == busy

    found = admin.json("nodes")

    rows = {row["name"]: row for row in found["nodes"]}
    states = [rows[node]["kubernetes"] for node in (busy, cordoned, slurm_only)]
    assert states == ["Ready", "cordoned", "absent"]
    assert (rows[busy]["slurm"], rows[busy]["cpus"]) == ("mixed", {"free": 5, "total": 8})
    (partition,) = (each for each in found["partitions"] if each["name"] == name)
    assert (partition["usableNodes"], partition["gpus"]) == (1, {"gpu": {"free": 3, "total": 12}})


def test_gpus_are_counted_by_type(bridge, pods, labelled_node, admin):
    for kind in ("a100", "h100"):
        labelled_node(labels={"slurm-bridge/gpu-type": kind}, **{"nvidia.com/gpu": "4"})
    bridge.start()
    options = {"resources": cpus(1, **{"nvidia.com/gpu": "3"}), "job": {"gres": "gpu:a100:3"}}
    until(lambda: "h100" in admin.text("nodes"))
    until(pods.create("first", **options).node)
    pods.create("second", **options).waits("Resources")

    assert "a100:1/4 h100:4/4" in admin.text("nodes")
    assert "it needs 3 a100 GPUs, but no node has more than 1 free" in admin.text(
        "explain", "second"
    )


def test_explain_names_what_is_short_and_a_list_of_partitions_fails_over(
    bridge, pods, pool, name, user, admin
):
    pool(cpus=2)
    bridge.start(partition=name, tenants={name: {"qos": {"default": "normal"}}})
    until(pods.create("first", resources=cpus(1)).node)
    job = {"partition": f"{name},slurm-bridge"}
    manifest = {**pods.manifest(resources=cpus(2), job=job), "apiVersion": "v1", "kind": "Pod"}

    (found,) = admin.json("explain", "-f", "-", stdin_text=json.dumps(manifest))

    fits = {each["partition"]: (each["fits"], each["shortOf"]) for each in found["partitions"]}
    assert (fits[name], fits["slurm-bridge"]) == (("later", ["CPUs"]), ("now", []))
    sources = {each["name"]: each["origin"] for each in found["request"]}
    assert sources["partition"] == "the annotation partition of the pod"
    assert sources["qos"] == "the setting `tenants`"
    assert until(pods.create("second", resources=cpus(2), job=job).node) == "h1"
    assert "is PENDING" not in user.text("explain", "second")

    pods.create("vast", resources=cpus(64)).waits("too small")
    assert "with 2 CPUs where it needs 64" in user.text("explain", "vast", code=1)
    (found,) = admin.json("explain", "vast", code=1)
    assert {each["fits"] for each in found["partitions"]} == {"never"}
    assert "called 'absent'" in user.text("explain", "absent", code=1)


def test_explain_takes_a_job_or_a_number_and_fails_a_pod_of_no_scheduler(bridge, pods, user):
    bridge.start()
    pods.object(JOB, "train", {"template": pods.manifest(job={"priority": "0"})})
    (pod,) = pods.listed(1)
    job_id = until(pod.job_id)

    for what in ("train", "job/train", job_id, f"{job_id}+0"):
        assert user.json("explain", what)[0]["status"]["jobId"] == job_id
    user.run("explain", "pod/train", code=1)

    pods.create("stray", schedulerName="slurm-brigde")
    assert "Its scheduler is slurm-brigde" in user.text("explain", "stray", code=1)


def test_explain_knows_a_partitions_time_limit(lab, pods, pool, name, admin):
    pool()
    lab.slurm.run("scontrol", "update", f"PartitionName={name}", "MaxTime=10")
    manifest = {**pods.manifest(), "apiVersion": "v1", "kind": "Pod"}
    manifest["metadata"]["annotations"] = {f"{PREFIX}partition": name, f"{PREFIX}timelimit": "11"}

    assert "at most 10 min" in admin.text(
        "explain", "-f", "-", stdin_text=json.dumps(manifest), code=1
    )


def test_logs_follows_a_gang_from_before_its_start(
    bridge, pods, slurm, user, admin, sbatch, tmp_path
):
    bridge.start()
    options = {"meta": in_gang(2), "job": {"priority": "0"}}
    gang = [pods.create(name, f"echo from {name}; echo end", **options) for name in "ab"]
    job_id, output = until(gang[1].job_id), tmp_path / "output"
    until(gang[0].job_id)
    pods.create("forger", schedulerName="none", meta={"labels": {JOB_LABEL: str(job_id)}})
    assert "it has no log" in user.text("logs", job_id, code=1)
    follower = user.start("logs", "-f", job_id, output=output)
    try:
        until(lambda: "Waiting for b" in output.read_text())
        slurm.release(job_id)
        assert follower.wait(90) == 0
    finally:
        follower.kill()

    lines = sorted(line for line in output.read_text().splitlines() if line.startswith("["))
    assert lines == ["[a] end", "[a] from a", "[b] end", "[b] from b"]
    assert user.run("logs", job_id, "--tail=1").stdout == "[a] end\n[b] end\n"
    assert "name that with -n" in user.text("logs", job_id + 1000, code=1)
    assert "it has not started" in admin.text("logs", sbatch("--hold"), code=1)
    admin.options = admin.options[:1]  # with no namespace, it looks in all
    assert json.loads(admin.run("logs", job_id, "-ojson").stdout.splitlines()[0]) == {
        "pod": "a",
        "container": "main",
        "line": "from a",
    }


def test_cancel_ends_pods_by_name_or_id_and_continues_after_an_unknown_name(
    bridge, pods, slurm, user, name
):
    bridge.start()
    one, two, kept = (pods.create(each, job={"priority": "0"}) for each in ("one", "two", "kept"))
    until(lambda: all(pod.job_id() for pod in (one, two, kept)))

    other_instance = Cli({**user.env, "SLURM_BRIDGE_SCHEDULER_NAME": "another"})
    other_instance.run("cancel", kept.job_id(), code=1)
    output = user.text("cancel", "absent", "one", two.job_id(), code=1)

    assert "no Job or pod called 'absent'" in output
    until(lambda: slurm.ids(name) == [kept.job_id()])
    assert (one.get(), two.get()) == (None, None)
