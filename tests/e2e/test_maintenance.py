"""Taking nodes out of service, on the university site."""

from tests.e2e.harness.gangs import Gang, bound, size
from tests.e2e.harness.kube import JOB, Pod
from tests.e2e.harness.waiting import until

STATEFUL_SET = ("apps", "v1", "StatefulSet")
SPREAD = {"slurm-bridge/spread": "true"}
INDEXES = ("apps.kubernetes.io/pod-index", "batch.kubernetes.io/job-completion-index")


def members(pods):
    """The bound pods by index. It also ends each deletion, as a kubelet would."""
    found = {}
    for item in pods.kube.call("GET", f"{pods.path}/pods")["items"]:
        meta = item["metadata"]
        if "deletionTimestamp" in meta:
            pods.kube.http.patch(
                f"{pods.path}/pods/{meta['name']}/status",
                json={"status": {"phase": "Failed"}},
                headers={"Content-Type": "application/merge-patch+json"},
            )
            Pod(pods, item).delete(0)
        elif item["spec"].get("nodeName"):
            found[int(next(filter(None, map(meta["labels"].get, INDEXES))))] = Pod(pods, item)
    return found


def three(pods, *, without=None):
    def whole():
        found = members(pods)
        return len(found) == 3 and without not in map(Pod.node, found.values()) and found

    found = until(whole, 120)
    assert {index: pod.rank() for index, pod in found.items()} == {0: 0, 1: 1, 2: 2}
    assert len({pod.node() for pod in found.values()}) == 3
    return found


def test_a_drain_restarts_a_gang_whole_and_says_when_the_node_is_safe_to_turn_off(
    university, bridge, pods, pool, slurm, kube, admin, lab, name
):
    """Physics has a StatefulSet. Biology has a Job, which a restart would make fail."""
    pool(4)
    bridge.start(partition=name, gangHoldSeconds=2)
    labels = {"scheduling.x-k8s.io/pod-group": "gang", "fluence.group-size": "3"}
    meta = {"labels": labels, "annotations": SPREAD}
    template = pods.manifest(resources=size(4), meta=meta, restartPolicy="Always")
    spec = {"replicas": 3, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
    pods.object(STATEFUL_SET, "set", {**spec, "template": template})
    others = university.biology_pods
    spec = {"parallelism": 3, "completions": 3, "completionMode": "Indexed", "backoffLimit": 1}
    spec["template"] = others.manifest(resources=size(4))
    others.object(JOB, "job", spec, annotations={"slurm-bridge/gang": "true", **SPREAD})
    old, kept = three(pods), three(others)
    old_job, kept_job = old[0].job_id(), kept[0].job_id()
    node = max({*map(Pod.node, old.values())} & {*map(Pod.node, kept.values())})
    survivors = [pod for pod in old.values() if pod.node() != node]
    untouched = [pod for pod in kept.values() if pod.node() != node]
    assert len(untouched) == 2

    assert "drained" in kube.kubectl("drain", node, "--skip-wait-for-delete-timeout=1")

    new = three(pods, without=node)
    assert len({pod.job_id() for pod in new.values()} - {old_job}) == 1
    assert not any(pod.get() for pod in survivors)
    assert f"cannot take its place on {node}" in survivors[0].event("SlurmJobRestarted")
    until(lambda: slurm.state(old_job) == "CANCELLED")
    charged = [job for job in slurm.jobs(name) if job["account"] == university.physics]
    assert [job["cpus"]["number"] for job in charged] == [12]

    three(others, without=node)
    assert all(pod.untouched() for pod in untouched)
    held = f"no: Slurm job {kept_job} ({others.namespace}/job) holds it"
    until(lambda: kube.node_annotation(node, "safe-to-turn-off") == held)
    assert f"job {kept_job}" in admin.text("nodes", "--safe-to-turn-off", node, code=1)
    assert f"{node}: NOT safe to turn off" in admin.text("nodes")
    in_use = admin.text("nodes", "--safe-to-turn-off", new[0].node(), code=1)
    assert "it is not cordoned" in in_use

    slurm.cancel(kept_job)

    until(lambda: kube.node_annotation(node, "safe-to-turn-off") == "yes")
    assert admin.text("nodes", "--safe-to-turn-off", node) == f"{node}: safe to turn off"
    lab.slurm.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=off")
    bridge.settle()
    assert all(pod.untouched() for pod in new.values())
    assert slurm.state(new[0].job_id()) == "RUNNING"


def test_a_gang_that_runs_on_releases_a_drained_node_that_the_bridge_registered(
    university, bridge, pods, slurm, kube, labelled_node
):
    nodes = [labelled_node() for _ in range(3)]
    bridge.start(gangHoldSeconds=0)
    until(lambda: all(map(slurm.node, nodes)))
    gang = Gang(pods, 2)
    kept, lost = gang.fill(resources=size(8))
    bound([kept, lost])
    job_id, node = kept.job_id(), lost.node()
    kube.kubectl("cordon", node)
    until(lambda: slurm.drain(node))

    lost.remove()
    replacement = gang.add(1, resources=size(8))

    until(lambda: replacement.node() and kube.node_annotation(node, "safe-to-turn-off") == "yes")
    assert (kept.untouched(), replacement.rank()) == (True, 1)
    assert [job["cpus"]["number"] for job in slurm.jobs(pods.namespace)] == [8, 8]
    assert slurm.state(job_id) == "RUNNING"
    until(lambda: "cordoned" in (slurm.drain(node) or ""))


def test_reservations_and_narrowed_partitions(
    university, bridge, pods, pool, slurm, kube, admin, lab, name, request
):
    reserved, due = pool(2)

    def reserve(node, start):
        lab.slurm.run(
            "scontrol", "create", "reservation", f"ReservationName={node}", f"Nodes={node}",
            f"StartTime={start}", "Duration=10", "Users=root", "Flags=MAINT,IGNORE_JOBS",
        )  # fmt: skip
        deletion = ("scontrol", "delete", f"ReservationName={node}")
        request.addfinalizer(lambda: lab.slurm.run(*deletion))

    reserve(reserved, "now")
    bridge.start(partition=name)
    long, short = pods.create("long"), pods.create("short", job={"timelimit": "10"})
    assert {until(long.node), until(short.node)} == {due}
    waiting = pods.create("waiting", resources=size(8), job={"timelimit": "5"})
    until(waiting.job_id)
    reserve(due, "now+30minutes")

    def planned():
        return "PLANNED" in slurm.node(reserved)["state"]

    assert f"{due} begins within an hour" in until(lambda: long.events("NodeMaintenance"), 90)[0]
    assert kube.node_annotation(due, "maintenance").startswith(f"{due} from ")
    assert short.events("NodeMaintenance") == []  # its time is up before then
    until(planned, 90)  # at the next pass of the backfill scheduler
    shown = admin.json("nodes", reserved)
    (row,), (partition,) = shown["nodes"], (p for p in shown["partitions"] if p["name"] == name)
    assert "planned" in row["slurm"]
    assert (row["cpus"]["free"], partition["usableNodes"]) == (0, 1)
    assert row["maintenance"].startswith(f"{reserved} from ")

    waiting.delete(0)
    bridge.stop()
    bridge.start(partition="slurm-bridge", allowedPartitions=["slurm-bridge"])

    until(lambda: not kube.taints(reserved))
    short.finish()
    bridge.settle()
    assert kube.taints(due)
    long.finish()
    until(lambda: not kube.taints(due))
