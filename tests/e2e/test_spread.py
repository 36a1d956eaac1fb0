"""Topology spread, pod affinity and preferences, with many pods in flight."""

import os
from collections import Counter
from pathlib import Path

import yaml

from tests.e2e.harness.kube import DEPLOYMENT
from tests.e2e.harness.waiting import until

ZONE = "topology.kubernetes.io/zone"
EXAMPLE = Path(__file__).parents[2] / "examples/spread.yaml"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def in_zones(kube, nodes):
    zones = {node: "abc"[number % 3] for number, node in enumerate(nodes)}
    for node, zone in zones.items():
        kube.patch_node(node, {"metadata": {"labels": {ZONE: zone}}})
    return zones


def test_a_burst_of_spread_replicas_costs_a_job_each(bridge, pods, kube, slurm, pool, name):
    zones, count = in_zones(kube, pool(6, cpus=40)), int(os.environ.get("E2E_REPLICAS", "24"))
    spec = yaml.safe_load(EXAMPLE.read_text())["spec"]
    spec["template"]["spec"]["schedulerName"] = name
    bridge.start(partition=name)

    pods.object(DEPLOYMENT, "spread", {**spec, "replicas": count})

    def nodes():
        listed = kube.call("GET", f"{pods.path}/pods")["items"]
        found = [each["spec"]["nodeName"] for each in listed if "nodeName" in each["spec"]]
        return len(found) == count and found

    placed = until(nodes, 200)
    by_zone = Counter(zones[node] for node in placed)
    assert len(by_zone) == 3
    assert max(by_zone.values()) - min(by_zone.values()) <= 1
    assert max(Counter(placed).values()) <= -(-count // 6) + 1  # they prefer different nodes
    print("jobs", len(slurm.ids(name, live=False)))
    assert len(slurm.ids(name, live=False)) <= 1.2 * count


def test_a_gang_is_spread_over_the_zones_in_one_job(bridge, pods, kube, slurm, pool, name):
    zones = in_zones(kube, pool(5, cpus=8))
    selector = {"matchLabels": {"app": "g"}}
    rule = {"topologyKey": ZONE, "labelSelector": selector, "maxSkew": 1}
    constraints = [{**rule, "whenUnsatisfiable": "DoNotSchedule"}]
    meta = {
        "labels": {"app": "g", "kueue.x-k8s.io/pod-group-name": "g"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "6"},
    }
    bridge.start(partition=name)

    members = [
        pods.create(f"g{n}", meta=meta, topologySpreadConstraints=constraints) for n in range(6)
    ]

    assert Counter(zones[until(each.node)] for each in members) == {"a": 2, "b": 2, "c": 2}
    assert slurm.ids(name, live=False) == [members[0].job_id()]


def test_a_preferred_node_is_taken_if_it_is_free(bridge, pods, kube, slurm, pool, name):
    avoided, plain, preferred = nodes = pool(3, cpus=1)
    kube.patch_node(avoided, {"spec": {"taints": [{"key": "t", "effect": "PreferNoSchedule"}]}})
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [preferred]}]}
    affinity = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}}
    bridge.start(partition=name)

    placed = [until(pods.create(f"p{n}", affinity=affinity).node) for n in range(len(nodes))]

    assert placed == [preferred, plain, avoided]
    assert len(slurm.ids(name, live=False)) == 3


def test_a_job_that_does_not_start_on_its_preferred_node_is_opened_to_all(
    bridge, pods, kube, lab, slurm, pool, name
):
    other, preferred = pool(2)
    reserve = (f"ReservationName={name}", f"Nodes={preferred}", "Users=alice", "StartTime=now")
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [preferred]}]}
    bridge.start(partition=name, fastPath=False)
    bridge.pause()  # so that it still takes the node to be free
    lab.slurm.run("scontrol", "create", "reservation", *reserve, "Duration=5")
    pod = pods.create(affinity={"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}})
    bridge.resume()

    try:
        assert until(pod.node) == other
    finally:
        lab.slurm.run("scontrol", "delete", f"ReservationName={name}")
    assert slurm.ids(name, live=False) == [pod.job_id()]


def test_a_soft_spread_puts_each_pod_in_another_zone(bridge, pods, kube, pool, name):
    zones, labels = in_zones(kube, pool(3, cpus=4)), {"app": "soft"}
    rule = {"topologyKey": ZONE, "labelSelector": {"matchLabels": labels}, "maxSkew": 1}
    constraints = [{**rule, "whenUnsatisfiable": "ScheduleAnyway"}]
    bridge.start(partition=name)

    def zone_of(number):
        meta = {"labels": labels}
        pod = pods.create(f"p{number}", meta=meta, topologySpreadConstraints=constraints)
        return zones[until(pod.node)]

    assert sorted(map(zone_of, range(3))) == ["a", "b", "c"]
