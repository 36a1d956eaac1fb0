"""Keeps the current ClusterSnapshot, and makes a new one only when something in it has changed."""

from collections.abc import Callable
from dataclasses import replace

from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.devices import DeviceClaim
from bridge.model.inventory import Inventory
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.storage import Volume
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.node_health import History
from bridge.reconcile.groups.caches.node_history import NodeHistory

_NOT_READ = Inventory({}, frozenset(), partitions_are_known=False)


def cluster_snapshot(
    inventory: Inventory, cache: Cache, policy: Policy, history: History | None = None
) -> ClusterSnapshot:
    return ClusterSnapshot(
        inventory,
        cache.nodes.all,
        policy,
        foreign_pods=cache.foreign_pods_by_node(),
        storage=cache.volumes.snapshot(),
        devices=cache.devices.snapshot(),
        history=history,
    )


class ClusterCache:
    def __init__(
        self,
        policy: Policy,
        backend: Backend,
        cache: Cache,
        on_change: Callable[[], None],
        expire_after: Callable[[float], None],
    ) -> None:
        """`expire_after` asks for a call of `invalidate` in so many seconds."""
        self._policy = policy
        self._backend = backend
        self._cache = cache
        self._on_change = on_change
        self._history = NodeHistory(backend.nodes, expire_after)
        self._current: ClusterSnapshot | None = None
        cache.nodes.subscribe(self._on_node)
        cache.foreign_pods.subscribe(self._on_foreign_pod)
        cache.volumes.volumes.subscribe(self._on_volume)
        cache.devices.slices.subscribe(self._on_object)
        cache.devices.classes.subscribe(self._on_object)
        cache.devices.claims.subscribe(self._on_device_claim)
        backend.on_cluster(self._on_inventory)

    def current(self) -> ClusterSnapshot:
        """It stays while the inventory is read again and found equal, so its `read_at` is old."""
        if self._current is None:
            inventory, history = self._backend.nodes.inventory or _NOT_READ, self._history.current()
            self._current = cluster_snapshot(inventory, self._cache, self._policy, history)
        return self._current

    def invalidate(self) -> None:
        self._current = None
        self._on_change()

    def _on_inventory(self) -> None:
        self._history.note_inventory()
        self.invalidate()

    def _on_object(self, before: object, after: object) -> None:
        if before != after:
            self.invalidate()

    def _without_our_marks(self, node: Node | None) -> Node | None:
        if node is None:
            return None
        taints = tuple(each for each in node.taints if each != self._policy.taint)
        owner = None if node.tainted_by == self._policy.instance else node.tainted_by
        return replace(node, report={}, taints=taints, tainted_by=owner, tainted_for=None)

    def _on_node(self, before: Node | None, after: Node | None) -> None:
        before, after = self._without_our_marks(before), self._without_our_marks(after)
        self._history.note_node(before, after)
        self._on_object(before, after)

    def _on_foreign_pod(self, before: Pod | None, after: Pod | None) -> None:
        """Most of them come and go on nodes that Slurm does not have."""
        cluster, pod = self._current, after or before
        if not (cluster and pod) or cluster.machine_at(pod.node):
            self._on_object(before, after)

    def _on_volume(self, before: Volume | None, after: Volume | None) -> None:
        if any(each.available for each in (before, after) if each):
            self._on_object(before, after)

    def _on_device_claim(self, before: DeviceClaim | None, after: DeviceClaim | None) -> None:
        users = (uid for claim in (before, after) if claim for uid in claim.reserved_for)
        if any(map(self._cache.foreign_pods.get, users)):
            self._on_object(before, after)
