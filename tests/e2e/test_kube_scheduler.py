"""A pod is bound only where the real kube-scheduler would bind it, and waits only if that would.

E2E_CASES sets the number of random pods. Each cluster is used for ten of them.
"""

import os
import random
import time
from collections import Counter
from dataclasses import replace

import pytest

from bridge.k8s import decode, namespace_cache
from bridge.k8s.cache import Cache
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.inventory import Inventory
from bridge.model.policy import Policy
from bridge.reconcile.groups.caches.cluster import cluster_snapshot
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from tests.e2e.harness import random_rules
from tests.e2e.harness.kube import TAINT, Pods
from tests.e2e.harness.waiting import until

CASES, PODS_A_CLUSTER, NODES = int(os.environ.get("E2E_CASES", "20")), 10, 5
FAST = ("--kube-api-qps=1000", "--kube-api-burst=1000")
OURS = {"key": TAINT, "operator": "Exists"}
NOW = {"gracePeriodSeconds": 0}


@pytest.fixture
def kube_scheduler(lab):
    daemon = lab.kubernetes.scheduler
    replace(daemon, command=[*daemon.command, *FAST]).start()
    yield
    daemon.stop()


@pytest.fixture
def other_pods(kube, pods, name):
    other = Pods(kube, f"{name}-other", pods.image)
    yield other
    other.remove_all()


class Cluster:
    def __init__(self, kube, spaces, nodes):
        self.kube, self.spaces, self.nodes = kube, spaces, nodes
        self.namespaces = [each.namespace for each in spaces]
        self._made = 0
        for tier, space in enumerate(spaces, 1):
            kube.call("PATCH", space.path, {"metadata": {"labels": {"tier": str(tier)}}})

    def create(self, space, labels, **spec):
        self._made += 1
        return space.create(f"p{self._made}", meta={"labels": labels}, **spec)

    def shuffle(self, rng, seed):
        for space in self.spaces:
            self.kube.call("DELETE", f"{space.path}/pods", NOW)
        for _ in range(rng.randint(0, 8)):
            affinity = (
                random_rules.anti_affinity(rng, self.namespaces) if rng.random() < 0.15 else {}
            )
            space = rng.choice([*self.spaces, self.spaces[0]])
            spec = {
                "nodeName": rng.choice(self.nodes),
                "schedulerName": "other",
                "affinity": affinity,
            }
            pod = self.create(space, random_rules.pod_labels(rng), **spec)
            if rng.random() < 0.15:  # with no kubelet, it stays terminating
                self.kube.call("DELETE", pod.path)
        for node in self.nodes:
            labels = {**dict.fromkeys(("zone", "rack", "disk")), **random_rules.node_labels(rng)}
            self.kube.patch_node(node, {"metadata": {"labels": labels}})
        # Each watch is in order, so a scheduler that has seen this label has seen all of the above.
        self.kube.patch_node(self.nodes[0], {"metadata": {"labels": {"seed": str(seed)}}})
        everywhere = {"nodeSelector": {"seed": str(seed)}, "tolerations": [{"operator": "Exists"}]}
        for scheduler in ("default-scheduler", self.namespaces[0]):
            pod = self.create(self.spaces[0], {}, schedulerName=scheduler, **everywhere)
            self._await_node_or_other_cause(pod)

    def _await_node_or_other_cause(self, pod):
        def has_seen_the_label():
            message = pod.condition("PodScheduled").get("message", "")
            return pod.node() or "anti-affinity" in message

        until(has_seen_the_label)
        self._remove(pod)

    def _remove(self, pod):
        if pod.node() and pod.job_id():  # or the bridge would count it for its grace period
            pod.finish()
        self.kube.call("DELETE", pod.path, NOW)

    def outcome(self, labels, spec, **more):
        """The node that the pod is bound to, or None if it is unschedulable."""
        pod = self.create(self.spaces[0], labels, **spec, **more)
        deadline = time.monotonic() + 60
        while not (node := (found := pod.get())["spec"].get("nodeName")):
            conditions = {each["type"]: each for each in found["status"].get("conditions", [])}
            message = conditions.get("PodScheduled", {}).get("message", "")
            if message.startswith(("0/", "0 of")):
                break
            assert time.monotonic() < deadline, conditions
            time.sleep(0.015)
        self._remove(pod)
        return node

    def allowed_by_kube_scheduler(self, labels, spec):
        """An extended resource limits each probe to one node, and changes no other rule."""

        def probe(node):
            resources = {"limits": {f"example.org/{node}": "1"}}
            return self.outcome(
                labels, spec, schedulerName="default-scheduler", resources=resources
            )

        return {node for node in self.nodes if probe(node)}

    def filters(self):
        """A function from a pod to the reason against each node, by the bridge's own code."""
        policy = Policy(instance=self.namespaces[0], scheduler_names=(self.namespaces[0],))
        cache = Cache(None, policy.scheduler_names, DEFAULT_TABLE)
        resolver = NeedsResolver(cache, policy)
        for kind, read, store in (
            ("nodes", decode.node, cache.nodes),
            ("namespaces", namespace_cache.namespace, cache.namespaces.store),
            ("pods", decode.foreign_pod, cache.foreign_pods),
        ):
            for item in map(read, self.kube.call("GET", f"/api/v1/{kind}")["items"]):
                store.set(item.uid, item)
        snapshot = cluster_snapshot(Inventory({}, frozenset()), cache, policy)

        def rejections(labels, spec):
            manifest = self.spaces[0].manifest(meta={"labels": labels}, **spec)
            (pod,) = resolver.resolve(
                [decode.unsaved_pod(manifest, self.namespaces[0], DEFAULT_TABLE)]
            )
            return {node: snapshot.rejection(pod.needs, node) for node in self.nodes}

        return rejections


def random_pod(rng, namespaces):
    labels, spec = random_rules.pod_labels(rng), random_rules.rules(rng, namespaces)
    return labels, {**spec, "tolerations": [*spec["tolerations"], OURS]}


def test_random_pods(kube_scheduler, bridge, kube, pods, other_pods, pool, name):
    nodes = pool(NODES)
    for node in nodes:
        own = {f"example.org/{node}": "1"}
        kube.patch_node(node, {"status": {"capacity": own, "allocatable": own}}, "/status")
    # The taints stay, since the bridge keeps off a node for a while after its taint has gone.
    for node, key in zip(nodes, random_rules.TAINTS, strict=False):
        kube.patch_node(node, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
    bridge.start(partition=name)
    until(lambda: all(TAINT in str(kube.taints(node)) for node in nodes))
    cluster, seen = Cluster(kube, [pods, other_pods], nodes), Counter()

    for seed in range(CASES // PODS_A_CLUSTER):
        rng = random.Random(seed)
        cluster.shuffle(rng, seed)
        rejections = cluster.filters()
        cases = [random_pod(rng, cluster.namespaces) for _ in range(PODS_A_CLUSTER)]
        # The bridge goes first, since it could still see a probe that has just been deleted.
        outcomes = [cluster.outcome(*case) for case in cases]
        for (labels, spec), outcome in zip(cases, outcomes, strict=True):
            allowed, reasons = (
                cluster.allowed_by_kube_scheduler(labels, spec),
                rejections(labels, spec),
            )
            case = (seed, labels, spec, reasons)

            assert {node for node in nodes if not reasons[node]} == allowed, case
            assert outcome in (allowed or {None}), case
            seen.update(
                [
                    "bound" if allowed else "waits",
                    *(type(r).__name__ for r in reasons.values() if r),
                ]
            )

    print(seen)
    assert seen["bound"]
    assert seen["waits"]
