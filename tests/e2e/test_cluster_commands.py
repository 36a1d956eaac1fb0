"""The commands and the webhook, with two real Slurm clusters."""

import re

from tests.e2e.harness.clusters import CLUSTER, CLUSTERS
from tests.e2e.harness.commands import Cli
from tests.e2e.harness.gangs import size
from tests.e2e.harness.kube import TAINT
from tests.e2e.harness.waiting import until
from tests.e2e.harness.webhook import refusal


def create(pods, name, order):
    meta = {"annotations": {CLUSTERS: order}}
    return pods.create(name, meta=meta, resources=size(8), job={"timelimit": "30"})


def picked(items, *keys):
    return [tuple(each[key] for key in keys) for each in items]


def waiting_in_both(pods, name):
    """Returns the pod, and its job's id in each cluster."""
    pod = create(pods, name, "east,west")
    pod.waits("east: Slurm job")
    pod.waits("west: Slurm job")
    found = re.findall(r"(\w+): Slurm job (\d+)", pod.condition("PodScheduled")["message"])
    return pod, {cluster: int(job_id) for cluster, job_id in found}


def is_tainted(kube, node):
    return any(each["key"] == TAINT for each in kube.node(node)["spec"].get("taints", ()))


def test_pods_that_run_and_wait_in_two_clusters(clusters, bridge, pods, kube, admin, user):
    east, west = clusters
    bridge.start(failoverSeconds=0)
    holders = {each.name: create(pods, f"in-{each.name}", each.name) for each in clusters}
    for each in holders.values():
        until(each.node)
    first, jobs = waiting_in_both(pods, "first")

    assert f"west {jobs['west']} first 1 PENDING" in user.text("queue")
    (row,) = (each for each in admin.json("queue") if each["name"] == "first")
    assert picked(row["clusters"], "cluster", "slurmState") == [(n, "PENDING") for n in jobs]
    (found,) = admin.json("explain", f"west/{jobs['west']}")
    requested = [each for each in found["partitions"] if each["requested"]]
    assert picked(requested, "cluster", "fits") == [("east", "later"), ("west", "later")]
    assert "it has no log. east: " in user.text("logs", f"west/{jobs['west']}", code=1)

    assert "cancels all of east/" in user.text("cancel", f"west/{jobs['west']}")
    assert first.get() is None
    until(lambda: all(each.slurm.state(jobs[each.name]) == "CANCELLED" for each in clusters))

    second, jobs = waiting_in_both(pods, "second")
    bridge.stop()
    uninstall = Cli(bridge.env, f"--config={bridge.config}")
    holders["west"].finish()
    assert f"west: Untaint {west.node}" in uninstall.text("uninstall", "--cluster=west")
    until(lambda: not west.slurm.ids(pods.namespace))
    assert [is_tainted(kube, each.node) for each in clusters] == [True, False]
    assert (east.slurm.state(jobs["east"]), second.job_id()) == ("PENDING", jobs["east"])

    holders["east"].finish()
    uninstall.run("uninstall")
    until(lambda: not east.slurm.ids(pods.namespace))
    assert not is_tainted(kube, east.node)


def test_checks_of_a_site_with_two_clusters(
    clusters, webhook, bridge, pods, kube, lab, admin, tmp_path
):  # fmt: skip
    east, west = clusters
    (with_gpus,) = clusters.add_nodes(west, gpus=4)
    west.run("scontrol", "create", "PartitionName=only-west", f"Nodes={west.node}")
    webhook()

    assert not refusal(pods, job={"partition": "only-west"})
    assert " west: " in refusal(pods, job={"partition": "nowhere"})
    assert "did you mean west" in refusal(pods, meta={"annotations": {CLUSTERS: "east,wset"}})
    assert "gpu west simulated yes 4/4 4" in admin.text("nodes")
    checks = picked(admin.json("doctor"), "cluster", "check", "status")
    assert {(each.name, "token rights", "ok") for each in clusters} < {*checks}
    assert (None, "clusters", "ok") in checks

    bridge.stop()
    lab.west.add_node(east.node, cpus=8, memory_mib=16000, threads=1, gpus=0, gres="", feature="x")
    kube.patch_node(with_gpus, {"metadata": {"labels": {CLUSTER: "north"}}})
    again = {**east.entry, "name": "again", "slurmRestApi": lab.slurm.url_for_pods}
    (tmp_path / "token").write_text("a.b.c")
    bridge.write_config(clusters=[east.entry, west.entry, again])
    text = admin.text("doctor", code=1)
    assert f"east and west and again each claim {east.node}" in text
    assert f"of {with_gpus} names north" in text
    assert "The entries east and again lead to one Slurm" in text

    bridge.write_config(clusters=[{**east.entry, "tokenFile": f"{tmp_path}/token"}])
    text = admin.text("doctor", code=1)
    assert "FAIL slurmrestd east: Cannot use Slurm" in text
    assert "The cluster west is no longer in the settings" in text

    bridge.write_config(clusters=[east.entry, west.entry])
    west.slurmctld.stop(kill=True)
    found = admin.json("nodes")
    assert picked(found["clusters"], "error") == [(None,), ("no answer from slurmrestd in 5 s",)]
    assert {each["cluster"] for each in found["partitions"]} == {"east"}
