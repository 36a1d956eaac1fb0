"""Queues a node's Slurm name when it changes, and applies what `decide` returns for it."""

import time
from collections.abc import Callable
from dataclasses import replace

import structlog

from bridge.formats.nodes import CHANGING
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend
from bridge.model.errors import BridgeError, InvalidRequestError, RefusedError
from bridge.model.inventory import Inventory, NodeDefinition
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.reasons.clusters import InSeveralClusters
from bridge.observe import metrics
from bridge.placement.external_nodes import definition_of
from bridge.reconcile.nodes import decide, taints
from bridge.reconcile.nodes.decide import NodeHistory, NodeSnapshot
from bridge.reconcile.nodes.maintenance import NodeMaintenance
from bridge.reconcile.nodes.report import outdated_size, report_of, slurm_conf_problem
from bridge.reconcile.queue import WorkQueue

log = structlog.get_logger()

_MAX_STEPS = 12
_REFUSED_SECONDS = 60
_CHANGING_SHARE = 0.1
_ACTIONS: dict[type[decide.Write], str] = {  # the values of a metric's label
    decide.Create: "create",
    decide.Readdress: "readdress",
    decide.SetFeatures: "features",
    decide.Adopt: "adopt",
    decide.Drain: "drain",
    decide.Delete: "delete",
}


def _occupied(pod: Pod | None) -> str | None:
    return pod.node if pod and not pod.stopped else None


class NodeReconciler:
    def __init__(
        self,
        policy: Policy,
        slurm: Backend,
        cache: Cache,
        writer: Writer,
        events: Events,
        jobs_are_current: Callable[[], bool],
    ) -> None:
        self._policy = policy
        self._slurm, self._backend_nodes = slurm, slurm.nodes
        self._cache = cache
        self._events = events
        self._jobs_are_current = jobs_are_current
        self._writer = writer
        self._named = cache.nodes.index(lambda node: node.name)
        self._kube_nodes = cache.nodes.index(lambda node: node.slurm_name)
        self._histories: dict[str, NodeHistory] = {}
        self._changing: set[str] = set()
        self._cluster: object = None
        self.queue = WorkQueue("node", self._reconcile)
        self._maintenance = NodeMaintenance(slurm, cache, events, self.queue.add)
        cache.nodes.subscribe(self._on_node)
        cache.foreign_pods.subscribe(self._on_pod)
        cache.devices.slices.subscribe(lambda *pair: self._add(*(s.node for s in pair if s)))
        cache.devices.classes.subscribe(lambda *_: self._add_all())
        cache.devices.error_listeners.append(self._add_all)
        slurm.on_cluster(self._on_slurm)
        self._backend_nodes.on_machine(self._on_machine)
        cache.pods.subscribe(self._on_our_pod)

    def _add(self, *names: str | None) -> None:
        for node in (node for name in names if name for node in self._named(name)):
            self.queue.add(node.slurm_name)

    def _add_all(self) -> None:
        machines = self._backend_nodes.inventory.machines if self._backend_nodes.inventory else ()
        for name in (*machines, *(node.slurm_name for node in self._cache.nodes.all)):
            self.queue.add(name)

    def _on_node(self, before: Node | None, after: Node | None) -> None:
        for node in filter(None, (before, after)) if before != after else ():
            self.queue.add(node.slurm_name)

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if before != after:
            self._add(*(pod.node for pod in (before, after) if pod))

    def _on_our_pod(self, before: Pod | None, after: Pod | None) -> None:
        stopping = any(pod.terminating for pod in (before, after) if pod)
        if stopping or self._policy.taint_effect == "NoExecute":
            self._on_pod(before, after)
        elif (was := _occupied(before)) != (now := _occupied(after)):
            for node in filter(self._depends_on_pods, self._named(was or now or "")):
                self.queue.add(node.slurm_name)

    def _depends_on_pods(self, node: Node) -> bool:
        """It keeps its taint only for its pods, or is out of service or due for maintenance."""
        inventory = self._backend_nodes.inventory
        machine = inventory.machines.get(node.slurm_name) if inventory else None
        serves = machine and machine.serves(self._policy.allowed_partitions)
        return not serves or self._maintenance.concerns(node, machine)

    def _until_stuck(self, node: Node | None) -> float | None:
        """Seconds until a pod on it has taken too long to stop."""
        pods = self._cache.pods_on(node.name) if node else []
        times = [pod.stop_by for pod in pods if pod.stop_by and pod.job_ref]
        return min(times) + self._policy.dead_node - time.time() if times else None

    def _on_machine(self, name: str) -> None:
        status = self._backend_nodes.status(name)
        changing = status and status.our_cause == CHANGING
        (self._changing.add if changing else self._changing.discard)(name)
        self.queue.add(name)

    def _on_slurm(self) -> None:
        inventory = self._backend_nodes.inventory
        cluster = (self._slurm.outage, inventory and replace(inventory, machines={}))
        if cluster != self._cluster:
            self._cluster = cluster
            self._add_all()

    def _manages(self, node: Node, inventory: Inventory) -> bool:
        """An admin may have set our taint, which is then not ours to own."""
        if node.tainted_by:
            return node.tainted_by == self._policy.instance
        machine = inventory.machines.get(node.slurm_name)
        serves = machine is not None and machine.serves(self._policy.allowed_partitions)
        return serves and any(map(self._policy.reserves, node.taints))

    def _definition(self, node: Node | None, inventory: Inventory) -> NodeDefinition | str | None:
        """Returns a message instead if the node asks for registration but cannot have it."""
        policy = self._policy
        if not (node and node.wants_registration and node.tainted_by in (None, policy.instance)):
            return None
        if (machine := inventory.machines.get(node.slurm_name)) and not machine.ours:
            return None
        if not inventory.capabilities.registration:
            return "Registration needs Slurm's API v0.0.44 or later."
        if not inventory.partitions_are_known:
            return None if machine else "Slurm lists no partitions while slurmdbd hangs."
        pods, devices = (
            self._cache.foreign_pods_on(node.name),
            self._cache.devices.snapshot().on(node.name),
        )
        try:
            definition = definition_of(node, pods, devices, policy, inventory)
        except InvalidRequestError as error:
            return str(error)
        allowed = policy.allowed_partitions or definition.features
        return definition if machine or not definition.features.isdisjoint(allowed) else None

    def _snapshot(self, name: str, inventory: Inventory) -> tuple[NodeSnapshot, str | None]:
        node = next(iter(self._kube_nodes(name)), None)
        definition = self._definition(node, inventory)
        left = self._until_stuck(node)
        snapshot = NodeSnapshot(
            stuck=left is not None and left <= 0,
            policy=self._policy,
            inventory=inventory,
            node=node,
            managed=node is not None and self._manages(node, inventory),
            machine=inventory.machines.get(name),
            status=self._backend_nodes.status(name),
            definition=definition if isinstance(definition, NodeDefinition) else None,
            devices_unknown=self._cache.devices.error is not None,
            history=self._histories.get(name, NodeHistory()),
            may_drain_for_change=len(self._changing) + 1
            <= max(1, _CHANGING_SHARE * len(inventory.machines)),
            jobs_are_current=self._jobs_are_current(),
        )
        return snapshot, definition if isinstance(definition, str) else None

    async def _reconcile(self, name: str) -> float | None:
        if self._slurm.outage:
            return None
        await self._record_dispute(name)
        confirmed = False  # a list can be empty or stale, so a direct read comes before each write
        for _ in range(_MAX_STEPS):
            inventory = self._backend_nodes.inventory
            if inventory is None or any(
                n.is_elsewhere or n.dispute for n in self._kube_nodes(name)
            ):
                return None
            if await self._taint(name, inventory, confirmed=confirmed):
                await self._backend_nodes.read(name)
                confirmed = True
                continue
            if len(self._kube_nodes(name)) > 1:
                return None
            snapshot, problem = self._snapshot(name, self._backend_nodes.inventory or inventory)
            decision = decide.decide(snapshot, now := time.monotonic())
            self._set_history(name, decision.history)
            refused, at, message = decision.history.refusal or (None, 0, "")
            if decision.write and decision.write == refused and now - at < _REFUSED_SECONDS:
                await self._report(snapshot, f"Slurm refused the node: {message}.")
                return at + _REFUSED_SECONDS - now
            if decision.write is None:
                await self._report(
                    snapshot,
                    problem
                    or slurm_conf_problem(snapshot.machine, snapshot.definition)
                    or outdated_size(snapshot),
                )
                delays = (
                    decision.delay,
                    self._maintenance.notify_pods(snapshot),
                    None if snapshot.stuck else self._until_stuck(snapshot.node),
                )
                return min((max(each, 0) for each in delays if each is not None), default=None)
            await (
                self._write(name, decision.write) if confirmed else self._backend_nodes.read(name)
            )
            confirmed = True  # each write ends with a read
        raise BridgeError("the node does not settle")

    async def _record_dispute(self, name: str) -> None:
        """So that a restart while one of the clusters is down does not give it to the other."""
        for node in self._kube_nodes(name):
            claimants = node.dispute.clusters if isinstance(node.dispute, InSeveralClusters) else ()
            is_ours = not node.is_elsewhere and node.tainted_by in (None, self._policy.instance)
            if is_ours and self._backend_nodes.status(name) and claimants != node.claimed_by:
                await self._writer.set_claimants(node, claimants)

    def _set_history(self, name: str, history: NodeHistory) -> None:
        self._histories[name] = history
        if history == NodeHistory() or not (
            self._kube_nodes(name) or self._backend_nodes.status(name)
        ):
            del self._histories[name]

    async def _taint(self, name: str, inventory: Inventory, *, confirmed: bool) -> bool:
        """Returns whether it needs a direct read first."""
        for node in self._kube_nodes(name):
            machine, pods = inventory.machines.get(name), self._cache.pods_on(node.name)
            wanted, owner = taints.decide(node, machine, pods, self._policy)
            if owner is None and node.tainted_by and not confirmed:
                return True
            cluster = taints.cluster_of(node, machine, owner, self._policy)
            if (wanted, owner, cluster) != (node.taints, node.tainted_by, node.tainted_for):
                await self._writer.set_taints(node, wanted, owner, cluster)
                log.info("tainted a node" if owner else "untainted a node")
        return False

    async def _write(self, name: str, write: decide.Write) -> None:
        try:
            match write:
                case decide.Create(definition):
                    await self._backend_nodes.create(definition)
                    known = (
                        self._backend_nodes.inventory.gres_names
                        if self._backend_nodes.inventory
                        else frozenset()
                    )
                    self._set_history(name, NodeHistory(made_from=definition, gres_names=known))
                case decide.Readdress(definition):
                    await self._backend_nodes.update_address(definition)
                case decide.SetFeatures(features):
                    await self._backend_nodes.update_features(name, features)
                case decide.Adopt(machine):
                    await self._backend_nodes.adopt(machine)
                case decide.Drain(cause):
                    if cause == CHANGING:
                        self._changing.add(name)
                    await self._backend_nodes.drain(name, cause)
                case decide.Delete():
                    await self._backend_nodes.delete(name)
        except RefusedError as error:
            refusal = (write, time.monotonic(), str(error))
            self._set_history(
                name, replace(self._histories.get(name, NodeHistory()), refusal=refusal)
            )
            log.warning("Slurm refused a change of a node", error=str(error))
            return
        action = "undrain" if write == decide.Drain(None) else _ACTIONS[type(write)]
        metrics.NODE_CHANGES.labels(action).inc()
        log.info("changed a node in Slurm", action=action, cause=getattr(write, "cause", None))
        if isinstance(write, decide.Delete) and write.replacement:
            await self._write(name, decide.Create(write.replacement))

    async def _report(self, snapshot: NodeSnapshot, problem: str | None) -> None:
        if (node := snapshot.node) is None or node.tainted_by not in (None, self._policy.instance):
            return
        if problem:
            self._events.emit(node, "SlurmRegistration", problem, warning=True)
        shown = snapshot.managed or (snapshot.machine is not None and snapshot.machine.ours)
        verdict = self._maintenance.verdict(node, snapshot) if shown else None
        report = report_of(snapshot.status if shown else None, problem, verdict)
        if report != node.report:
            await self._writer.report(node, report)
