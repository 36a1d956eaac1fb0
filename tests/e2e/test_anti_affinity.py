"""Pods that may not share a node, which Slurm knows nothing of."""

import json

from tests.e2e.harness.gangs import Gang, bound, shared_job_id
from tests.e2e.harness.waiting import until


def anti_affinity(app, key="kubernetes.io/hostname", kind="podAntiAffinity"):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def labelled(app):
    return {"labels": {"app": app}}


def test_replicas_with_anti_affinity_get_a_node_each_and_waste_no_job(
    bridge, pods, slurm, pool, name
):
    pool(3)
    replicas = [
        pods.create(f"p{n}", meta=labelled("a"), affinity=anti_affinity("a")) for n in range(4)
    ]

    bridge.start(partition=name)

    until(lambda: sum(bool(pod.node()) for pod in replicas) == 3)
    (last,) = (pod for pod in replicas if not pod.node())
    last.waits("3 are ruled out by pod anti-affinity")
    placed = [pod for pod in replicas if pod is not last]
    assert len(bound(placed)) == len(slurm.ids(name, live=False)) == 3
    placed[0].finish()
    assert until(last.node) == placed[0].node()


def test_a_gang_with_anti_affinity_to_itself_is_spread(bridge, pods, slurm, pool, name):
    pool(3)
    bridge.start(partition=name)
    options = {"affinity": anti_affinity("a"), **labelled("a")}

    members = Gang(pods, 3).fill(**options)

    assert list(bound(members).values()) == [1, 1, 1]
    assert slurm.ids(name, live=False) == [shared_job_id(members)]
    members[1].remove()
    assert until(Gang(pods, 3).add("replacement", **options).job_id) == members[0].job_id()
    too_many = Gang(pods, 4, "other").fill(affinity=anti_affinity("b"), **labelled("b"))
    too_many[0].waits("the pods' anti-affinity allows one on each")


def test_anti_affinity_with_foreign_pods_holds_both_ways(bridge, pods, slurm, kube, pool, name):
    target, hostile, same_zone, free = pool(4)
    for node in (hostile, same_zone):
        kube.patch_node(node, {"metadata": {"labels": {"zone": "z"}}})
    pods.create("target", nodeName=target, schedulerName="other", meta=labelled("theirs"))
    pods.create(
        "hostile", nodeName=hostile, schedulerName="other", affinity=anti_affinity("ours", "zone")
    )
    bridge.start(partition=name)

    pod = pods.create(meta=labelled("ours"), affinity=anti_affinity("theirs"))

    assert until(pod.node) == free
    assert slurm.ids(name, live=False) == [pod.job_id()]


def test_our_own_pods_host_ports_are_avoided(bridge, pods, slurm, pool, name):
    pool(3)
    container = {**pods.container("main", "true"), "ports": [{"containerPort": 80, "hostPort": 80}]}
    servers = [pods.create(f"p{number}", containers=[container]) for number in range(3)]

    bridge.start(partition=name)

    assert len(bound(servers)) == len(slurm.ids(name, live=False)) == 3


def test_a_gang_whose_members_need_different_zones_waits_for_a_second_zone(
    bridge, pods, slurm, kube, pool, name
):
    nodes = pool(2)
    for node in nodes:
        kube.patch_node(node, {"metadata": {"labels": {"zone": "a"}}})
    bridge.start(partition=name)

    members = Gang(pods, 2).fill(affinity=anti_affinity("a", "zone"), **labelled("a"))
    members[0].waits("2 are ruled out by pod anti-affinity")
    assert slurm.ids(name, live=False) == []

    kube.patch_node(nodes[1], {"metadata": {"labels": {"zone": "b"}}})

    bound(members)
    assert sorted(pod.node() for pod in members) == nodes


def test_explain_counts_anti_affinity_and_host_ports(bridge, pods, pool, name, admin):
    pool(1)
    container = {**pods.container("main", "true"), "ports": [{"containerPort": 80, "hostPort": 80}]}
    bridge.start(partition=name)
    until(pods.create("first", meta=labelled("a"), containers=[container]).node)

    def explained(code, **spec):
        manifest = {**pods.manifest(**spec), "apiVersion": "v1", "kind": "Pod"}
        return admin.json("explain", "-f", "-", stdin_text=json.dumps(manifest), code=code)[0][
            "problem"
        ]

    assert explained(0, affinity=anti_affinity("b")) is None
    assert "1 is ruled out by pod anti-affinity" in explained(1, affinity=anti_affinity("a"))
    assert "1 is using one of the pod's host ports" in explained(1, containers=[container])
