"""Taints the nodes that Slurm schedules, so that other schedulers keep off them."""

from collections.abc import Iterable
from dataclasses import replace

import structlog

from bridge.k8s.api import Api
from bridge.k8s.cache import Cache
from bridge.k8s.writes import Writer
from bridge.model.allocator import Allocator
from bridge.model.inventory import Machine
from bridge.model.names import TAINT
from bridge.model.node import Node, Taint
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.reconcile.queue import WorkQueue

log = structlog.get_logger()


def decide(
    node: Node, machine: Machine | None, pods: Iterable[Pod], policy: Policy
) -> tuple[tuple[Taint, ...], str | None]:
    """The taints that the node should have, and the instance that owns ours among them."""
    others = tuple(taint for taint in node.taints if taint.key != TAINT)
    foreign = node.tainted_by is not None or others != node.taints
    if foreign and node.tainted_by != policy.instance:
        return node.taints, node.tainted_by
    if machine is None or not machine.serves(policy.allowed_partitions):
        return others, None
    taint = policy.taint
    if any(replace(each, time_added=None) == taint for each in node.taints):
        return node.taints, policy.instance
    if any(
        pod.placeholder and not pod.terminating and not pod.needs.tolerates(taint) for pod in pods
    ):
        taint = replace(taint, effect="NoSchedule")  # until our own pods have their toleration
    return (node.taints if taint in node.taints else (*others, taint)), policy.instance


class NodeReconciler:
    def __init__(self, policy: Policy, slurm: Allocator, api: Api, cache: Cache) -> None:
        self._policy = policy
        self._slurm = slurm
        self._cache = cache
        self._writer = Writer(api, cache)
        self._named = cache.nodes.index(lambda node: node.name)
        self.queue = WorkQueue("node", self._reconcile)
        cache.nodes.subscribe(self._on_node)
        slurm.on_cluster(self._on_slurm)
        if policy.taint_effect == "NoExecute":
            cache.pods.subscribe(self._on_pod)

    def _on_node(self, before: Node | None, after: Node | None) -> None:
        if after and after != before:
            self.queue.add(after.name)

    def _on_pod(self, before: Pod | None, _after: Pod | None) -> None:
        if before and before.node:
            self.queue.add(before.node)

    def _on_slurm(self) -> None:
        for node in self._cache.nodes.all:
            self.queue.add(node.name)

    async def _reconcile(self, name: str) -> float | None:
        if (inventory := self._slurm.inventory) is None:
            return None
        for node in self._named(name):
            machine = inventory.machines.get(node.slurm_name)
            taints, owner = decide(node, machine, self._cache.pods_on(name), self._policy)
            if owner is None and node.tainted_by:
                # A list can be empty or stale, so only a direct answer takes a taint away.
                machine = await self._slurm.machine(node.slurm_name)
                taints, owner = decide(node, machine, self._cache.pods_on(name), self._policy)
                if owner:
                    return 10  # until the list agrees
            if (taints, owner) != (node.taints, node.tainted_by):
                await self._writer.set_taints(node, taints, owner)
                log.info("tainted a node" if owner else "untainted a node")
        return None
