"""One bridge and two real Slurm clusters.

A test that expects a cluster to be passed at once sets `failoverSeconds` to NEVER.
"""

import time
from pathlib import Path

import pytest
import yaml

from tests.e2e.harness.clusters import CLUSTER, CLUSTERS
from tests.e2e.harness.gangs import Gang, bound, shared_job_id, size
from tests.e2e.harness.waiting import until
from tests.e2e.test_upgrade import released  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"
SLURM_NAME = "slinky.slurm.net/slurm-nodename"
WHOLE_NODE = size(8)
NEVER = 3600


def create(pods, name, order=None, resources=WHOLE_NODE, **options):
    meta = {"annotations": {CLUSTERS: order} if order else {}}
    return pods.create(name, meta=meta, resources=resources, **options)


def cluster_of(pod):
    """Wait for the bind, and return the cluster that the pod then names."""
    until(pod.node)
    metadata = pod.get()["metadata"]
    assert metadata["labels"].get(CLUSTER) == metadata["annotations"].get(CLUSTER)
    return metadata["labels"].get(CLUSTER)


def occupy(pods, cluster):
    """Fill one node of the cluster with a pod."""
    pod = create(pods, f"in-{cluster.name}", cluster.name)
    assert cluster_of(pod) == cluster.name
    return pod


def jobs_of(pod, cluster):
    """The ids of all the jobs that the pod has had there."""
    jobs = cluster.slurm.jobs(pod.pods.namespace, live=False)
    # An immediate allocation that Slurm refuses leaves a FAILED record.
    granted_or_queued = (job for job in jobs if "FAILED" not in job["job_state"])
    return [job["job_id"] for job in granted_or_queued if pod.uid in job["admin_comment"]]


def queued(pod, cluster):
    """Wait until the pod says that it has a job in the cluster's queue, and return the job's id."""
    (job_id,) = until(lambda: jobs_of(pod, cluster))
    pod.waits(f"{cluster.name}: Slurm job {job_id} is queued")
    return job_id


def cancelled(cluster, job_id):
    until(lambda: cluster.slurm.state(job_id) == "CANCELLED", 90)


def label(kube, node, labels):
    kube.patch_node(node, {"metadata": {"labels": labels}})


def add_to_west(lab, node):
    """Give west's Slurm a node of this name, and leave Kubernetes as it is."""
    lab.west.add_node(node, cpus=8, memory_mib=16000, threads=1, gpus=0, gres="", feature="twin")


def restart(bridge, **settings):
    assert bridge.stop() == 0
    bridge.start(**settings)


@pytest.fixture
def give_kubelet_to_west(lab, kube):
    """Call it to have the real kubelet's node stand for west's `w1`."""

    def give():
        kube.call("DELETE", "/api/v1/nodes/w1")
        label(kube, "h1", {CLUSTER: "west", SLURM_NAME: "w1"})

    yield give
    label(kube, "h1", {CLUSTER: None, SLURM_NAME: None})


def test_the_list_and_the_annotation_choose_and_the_metrics_say_where(clusters, bridge, pods):
    east, west = clusters
    bridge.start(failoverSeconds=NEVER, exclusive=False)

    plain = create(pods, "plain", None, size())
    ordered = create(pods, "ordered", "west,east", size())
    mistaken = create(pods, "mistaken", "north", size())

    assert (cluster_of(plain), plain.node()) == ("east", east.node)
    assert (cluster_of(ordered), ordered.node()) == ("west", west.node)
    mistaken.waits("north")
    mistaken.patch({"metadata": {"annotations": {CLUSTERS: "west"}}})
    assert cluster_of(mistaken) == "west"
    assert jobs_of(plain, west) == jobs_of(ordered, east) == jobs_of(mistaken, east) == []

    def split(metric):
        return [bridge.metric(metric, slurm_cluster=each.name) for each in clusters]

    for metric in ("pods_bound_total", "jobs_requested_total", "jobs"):
        until(lambda metric=metric: split(metric) == [1, 2])
        assert bridge.metric(metric) == 3
    assert split("slurm_up") == [1, 1]
    assert (split("leader"), bridge.metric("leader")) == ([0, 0], 1)


def test_failover_keeps_the_first_job_and_cancels_the_loser(clusters, bridge, pods):
    east, west = clusters
    bridge.start(failoverSeconds=2)
    holders = {cluster: occupy(pods, cluster) for cluster in clusters}

    for winner, loser in ((west, east), (east, west)):
        began = time.monotonic()
        pod = create(pods, f"for-{winner.name}")
        until(lambda pod=pod: jobs_of(pod, west))
        assert time.monotonic() - began >= 2
        jobs = {cluster: queued(pod, cluster) for cluster in clusters}

        holders[winner].finish()

        assert (cluster_of(pod), pod.node()) == (winner.name, winner.node)
        cancelled(loser, jobs[loser])
        bridge.settle()
        assert (pod.untouched(), pod.job_id()) == (True, jobs[winner])
        assert {each: jobs_of(pod, each) for each in clusters} == {k: [v] for k, v in jobs.items()}
    assert bridge.metric("pods_deleted_total") == 0


def test_a_cluster_that_cannot_fit_refuses_or_is_down_is_passed(clusters, bridge, pods, lab, name):
    east, west = clusters
    clusters.add_nodes(east, 3, cpus=16)
    west.run("scontrol", "update", f"PartitionName={name}", "MaxTime=5")
    bridge.start(failoverSeconds=NEVER, clusters=[west.entry, east.entry], exclusive=False)

    assert cluster_of(create(pods, "fits", None, size(), job={"timelimit": "5"})) == "west"
    large = create(pods, "large", None, size(12))
    licensed = create(pods, "licensed", None, size(), job={"licenses": "solver:1"})
    long = create(pods, "long", None, size(), job={"timelimit": "60"})
    assert {cluster_of(pod) for pod in (large, licensed, long)} == {"east"}
    until(lambda: len(west.slurm.ids(name)) == 1)
    message = create(pods, "huge", None, size(64)).waits("east: ")["message"]
    assert message.startswith("west: ")

    lab.daemons["slurmrestd-west"].stop(kill=True)
    assert cluster_of(create(pods, "later", None, size())) == "east"


def test_a_gang_stays_in_one_cluster(clusters, bridge, pods, name):
    east, west = clusters
    clusters.add_nodes(east)
    in_west = {west.node, *clusters.add_nodes(west)}
    bridge.start(failoverSeconds=1)
    holders = [occupy(pods, cluster) for cluster in clusters]  # so each has one node free

    members = Gang(pods, 2).fill(resources=WHOLE_NODE)
    jobs = [queued(members[0], cluster) for cluster in clusters]
    assert [pod.node() for pod in members] == [None, None]
    holders[1].finish()

    assert bound(members).keys() == in_west
    assert ({*map(cluster_of, members)}, shared_job_id(members)) == ({"west"}, jobs[1])
    cancelled(east, jobs[0])
    members[0].remove()
    replacement = Gang(pods, 2).add("new", resources=WHOLE_NODE)
    assert (cluster_of(replacement), replacement.job_id()) == ("west", jobs[1])
    assert east.slurm.ids(name) == [holders[0].job_id()]


def test_scancel_withdraws_a_waiting_pod_from_that_cluster_only(clusters, bridge, pods):
    east, west = clusters
    bridge.start(failoverSeconds=NEVER)
    holders = [occupy(pods, cluster) for cluster in clusters]
    kept, dropped = create(pods, "kept"), create(pods, "dropped")
    first = [queued(pod, east) for pod in (kept, dropped)]

    east.run("scancel", *map(str, first))

    second = [queued(pod, west) for pod in (kept, dropped)]
    kept.waits(f"east: Slurm job {first[0]} was cancelled")
    holders[0].finish()
    restart(bridge)
    west.run("scancel", str(second[1]))
    until(lambda: dropped.get() is None)
    holders[1].finish()
    assert (cluster_of(kept), kept.job_id()) == ("west", second[0])
    assert jobs_of(kept, east) == first[:1]


def test_equal_job_ids_and_node_names_stay_apart(two_clusters, bridge, pods, slurm, lab, kube):
    slurm.cancel(latest := slurm.submit(hold=True))
    job_id = latest + 1
    east, west = two_clusters(west_conf=f"FirstJobId={job_id}")
    add_to_west(lab, east.node)
    label(kube, east.node, {CLUSTER: "east"})
    label(kube, west.node, {CLUSTER: "west", SLURM_NAME: east.node})
    bridge.start()

    in_east, in_west = occupy(pods, east), occupy(pods, west)

    assert (in_east.node(), in_west.node()) == (east.node, west.node)
    assert in_east.job_id() == in_west.job_id() == job_id
    assert east.slurm.job(job_id)["nodes"] == west.slurm.job(job_id)["nodes"] == east.node
    restart(bridge)
    kube.patch_node(west.node, {"spec": {"unschedulable": True}})
    until(lambda: west.slurm.drain(east.node))
    west.run("scancel", str(job_id))
    until(lambda: not in_west.untouched())
    bridge.settle()
    assert (in_east.untouched(), east.slurm.state(job_id)) == (True, "RUNNING")
    assert east.slurm.drain(east.node) is None


def test_a_node_that_both_claim_is_unused_until_it_is_labelled(clusters, bridge, pods, lab, kube):
    east, west = clusters
    add_to_west(lab, node := east.node)
    bridge.start(failoverSeconds=NEVER)

    pinned = create(pods, "pinned", nodeSelector={"kubernetes.io/hostname": node})

    pinned.waits("known in the clusters east and west")
    assert until(create(pods, "other").node) == west.node
    assert (pinned.node(), kube.taints(node)) == (None, set())
    assert [cluster.slurm.drain(node) for cluster in clusters] == [None, None]
    label(kube, node, {CLUSTER: "west"})
    assert (cluster_of(pinned), pinned.node()) == ("west", node)


@pytest.mark.parametrize("fault", ["hang", "expired token"])
def test_a_failed_cluster_stops_nothing_and_is_tidied_on_return(
    clusters, bridge, pods, kube, tmp_path, name, fault
):
    east, west = clusters
    clusters.add_nodes(east)
    (token := tmp_path / "token").write_text(west.token("slurm"))
    entries = [{**west.entry, "tokenFile": str(token)}, east.entry]
    bridge.start(failoverSeconds=NEVER, clusters=entries)
    running = occupy(pods, west)
    left_behind = queued(waiting := create(pods, "waiting"), west)
    taints = until(lambda: kube.taints(west.node))

    if fault == "hang":
        west.slurmctld.pause()
    else:
        token.write_text(west.token("slurm", "1"))

    assert cluster_of(waiting) == "east"
    assert bridge.get("/readyz").is_success
    restart(bridge)  # which waits until it is ready
    assert cluster_of(create(pods, "later")) == "east"
    assert [bridge.metric("slurm_up", slurm_cluster=each.name) for each in clusters] == [1, 0]
    if fault == "hang":
        west.slurmctld.resume()
    else:
        until(lambda: bridge.metric("slurm_token_rejected", slurm_cluster="west"))
        assert bridge.metric("slurm_token_rejected", slurm_cluster="east") == 0
        assert west.slurm.state(left_behind) == "PENDING"
        token.write_text(west.token("slurm"))

    cancelled(west, left_behind)
    bridge.settle()
    assert west.slurm.ids(name) == [running.job_id()]
    assert (running.untouched(), waiting.untouched()) == (True, True)
    assert kube.taints(west.node) == taints


def test_a_tenant_has_a_user_in_each_cluster_and_can_be_kept_to_one(clusters, bridge, pods, name):
    east, west = clusters
    entries = [east.entry, {**west.entry, "tenants": {name: {"user": "bob", "account": "b"}}}]
    bridge.start(clusters=entries, tenants={name: {"user": "alice"}}, exclusive=False)

    both = [create(pods, each.name, each.name, size()) for each in clusters]

    assert [*map(cluster_of, both)] == ["east", "west"]
    jobs = [each.slurm.job(pod.job_id()) for each, pod in zip(clusters, both, strict=True)]
    assert [(job["user_name"], job["account"]) for job in jobs] == [("alice", ""), ("bob", "b")]
    restart(bridge, tenants={name: {"user": "alice", "clusters": ["west"]}})
    barred = create(pods, "barred", "east", size())
    assert cluster_of(create(pods, "limited", None, size())) == "west"
    barred.waits("east")
    assert (barred.node(), jobs_of(barred, east), both[0].untouched()) == (None, [], True)


@pytest.mark.parametrize("released", ["2a7ce1e"], indirect=True)
def test_moving_to_clusters_and_back_disturbs_nothing(released, clusters, bridge, pods, kube, name):  # noqa: F811
    east, west = clusters
    nodes = [east.node, *clusters.add_nodes(east, 2)]
    several = {"clusters": bridge.settings.pop("clusters"), "slurmRestApi": None}
    one = {"slurmRestApi": east.entry["slurmRestApi"]}
    bridge.start(command=released, **one)
    running = [create(pods, "running"), *Gang(pods, 2).fill(resources=WHOLE_NODE)]
    bound(running)
    waiting = [create(pods, "queued"), *Gang(pods, 2, "queued").fill(resources=WHOLE_NODE)]
    jobs = [until(pod.job_id) for pod in waiting]

    def state():
        return (
            [(pod.untouched(), pod.node(), pod.job_id()) for pod in running + waiting],
            {job["job_id"]: job["job_state"] for job in east.slurm.jobs(name, live=False)},
            [kube.taints(node) for node in nodes],
            west.slurm.ids(name, live=False),
        )

    def move(cluster, **settings):
        restart(bridge, **settings)
        until(lambda: bridge.metric("jobs") == 4)
        until(lambda: all(cluster_of(pod) == cluster for pod in running))
        bridge.settle()
        assert state() == before
        for metric in ("jobs_requested", "jobs_released", "pods_deleted"):
            assert bridge.metric(f"{metric}_total") == 0

    until(lambda: all(map(kube.taints, nodes)))
    before = state()
    move("east", **several, failoverSeconds=NEVER)
    assert [queued(pod, east) for pod in waiting] == jobs
    move(None, **one, clusters=None)
    until(lambda: not any("east" in pod.waits("is queued")["message"] for pod in waiting))

    restart(bridge, **several, failoverSeconds=1)

    assert cluster_of(waiting[0]) == "west"  # which has no room for the gang
    cancelled(east, jobs[0])
    until(lambda: all(pod.untouched() and cluster_of(pod) == "east" for pod in running))
    for pod in running:
        pod.finish()
    assert [(cluster_of(pod), pod.job_id()) for pod in waiting[1:]] == [("east", jobs[1])] * 2


def test_removing_a_cluster_kills_nothing(clusters, bridge, pods, kube, name):
    east, west = clusters
    bridge.start(failoverSeconds=NEVER, clusters=[west.entry, east.entry])
    running = occupy(pods, west)
    left_behind = queued(waiting := create(pods, "waiting"), west)
    taints = until(lambda: kube.taints(west.node))

    restart(bridge, clusters=[east.entry])

    assert "west" in running.event("UnreadableRecord")
    assert f"job {left_behind} in the cluster west" in waiting.event("SlurmJobLeftBehind")
    assert cluster_of(waiting) == "east"
    bridge.settle()
    assert (running.untouched(), kube.taints(west.node)) == (True, taints)
    assert west.slurm.ids(name) == [running.job_id(), left_behind]

    restart(bridge, clusters=[west.entry, east.entry])

    cancelled(west, left_behind)
    assert (running.untouched(), waiting.untouched()) == (True, True)
    running.finish()
    until(lambda: not west.slurm.ids(name))


def test_the_example_runs_on_a_real_kubelet(give_kubelet_to_west, clusters, bridge, pods, name):
    give_kubelet_to_west()
    config = yaml.safe_load((EXAMPLES / "clusters-config.yaml").read_text())
    for entry, cluster in zip(config["clusters"], clusters, strict=True):
        assert entry["name"] == cluster.name
        entry.update(cluster.entry)
    bridge.start(**config, schedulerName="slurm-bridge", instanceName=name)

    pods.kube.kubectl("apply", "-n", name, "-f", EXAMPLES / "clusters-pod.yaml")

    (pod,) = pods.listed(1)
    until(lambda: pod.phase() == "Succeeded", 90)
    assert (pod.node(), pod.logs()) == ("h1", "Hello from the cluster west\n")
    cancelled(clusters.west, pod.job_id())


def test_slurm_24_11_serves_beside_a_later_one(give_kubelet_to_west, two_clusters, bridge, pods):
    east, west = two_clusters(old_west=True)
    give_kubelet_to_west()
    bridge.start(failoverSeconds=1)
    holder = occupy(pods, east)

    pod = pods.create()

    job_id = pod.running()
    assert (cluster_of(pod), west.slurm.job(job_id)["batch_flag"]) == ("west", True)
    assert "EXTERNAL_JOB" in east.slurm.job(holder.job_id())["flags"]
    versions = {each["cluster"]: each["slurm"][:5] for each in bridge.records() if "api" in each}
    assert versions["east"] > versions["west"] == "24.11"
    cancelled(east, *jobs_of(pod, east))
    jobs = [queued(second := pods.create("second"), east)]
    jobs.append(queued(second, west))
    holder.finish()
    assert (cluster_of(second), second.job_id()) == ("east", jobs[0])
    cancelled(west, jobs[1])
    west.run("scancel", str(job_id))
    until(lambda: pod.get() is None)
