"""Shows each cluster the nodes, marked with whether they are its own."""

from collections.abc import Mapping

from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.node import Node
from bridge.placement.node_clusters import Inventories, claim_on, seen_from


class NodeViews:
    """Make it before the clusters' reconcilers, so that it hears of a new inventory first."""

    def __init__(
        self, cache: Cache, views: Mapping[str, Cache], backends: Mapping[str, Backend]
    ) -> None:
        self._cache = cache
        self._views = views
        self._backends = backends
        self._named = cache.nodes.index(lambda node: node.name)
        self._in_slurm = cache.nodes.index(lambda node: node.slurm_name)
        self._inventories: Inventories = dict.fromkeys(backends)
        cache.nodes.subscribe(self._on_node)
        for backend in backends.values():
            backend.on_cluster(self._on_inventory)

    def cluster_of(self, name: str | None) -> str | None:
        """By Kubernetes' name for the node. None unless that cluster is known to have it."""
        for node in self._named(name or ""):
            cluster = claim_on(node, self._inventories).cluster
            inventory = self._inventories.get(cluster or "")
            if inventory and node.slurm_name in inventory.machines:
                return cluster
        return None

    def _on_node(self, before: Node | None, after: Node | None) -> None:
        if after:
            self._show(after)
        elif before:
            for view in self._views.values():
                view.nodes.set(before.uid, None)

    def _show(self, node: Node) -> None:
        claim = claim_on(node, self._inventories)
        for name, view in self._views.items():
            view.nodes.set(node.uid, seen_from(name, node, claim))

    def _on_inventory(self) -> None:
        earlier = self._inventories
        self._inventories = {name: each.nodes.inventory for name, each in self._backends.items()}
        for name, inventory in self._inventories.items():
            if (before := earlier[name]) and inventory:
                names = before.machines.keys() ^ inventory.machines.keys()
                changed = [node for each in names for node in self._in_slurm(each)]
            else:
                changed = [*self._cache.nodes.all] if inventory else []
            for node in changed:
                self._show(node)
