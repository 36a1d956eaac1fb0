"""Completes a pod's needs from the caches, before any filter sees it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from bridge.k8s.cache import Cache
from bridge.model.gres import GresTable
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.placement.claims import with_claims
from bridge.placement.device_choices import DeviceChoices
from bridge.reconcile.groups.caches.conflicts import Conflicts


class NeedsResolver:
    """The scheduler and `explain` share it. Make it before the cache runs."""

    def __init__(
        self, cache: Cache, table: GresTable, on_change: Callable[[], None] = lambda: None
    ) -> None:
        """`on_change` hears when other pods rule out more nodes, or fewer."""
        self._cache = cache
        self._table = table
        self._on_change = on_change
        self._choices: DeviceChoices | None = None
        cache.nodes.subscribe(self._on_node)
        self._conflicts = Conflicts(cache.pods, cache.foreign_pods, cache.nodes, on_change)

    def resolve(self, pods: Iterable[Pod]) -> tuple[Pod, ...]:
        """Add what their claims need, and the nodes that other pods rule out for them."""
        return tuple(map(self._resolve, pods))

    def _on_node(self, before: Node | None, after: Node | None) -> None:
        if self._choices and before != after:
            if self._choices.has_answered:
                self._on_change()
            self._choices = None

    def _resolve(self, pod: Pod) -> Pod:
        if pod.volume_claims or pod.uses_devices or pod.extended_resources:
            storage, devices = self._cache.volumes.snapshot(), self._cache.devices.snapshot()
            if self._choices is None or self._choices.devices.by_node is not devices.by_node:
                self._choices = DeviceChoices(self._cache.nodes.all, devices)
            pod = with_claims(pod, storage, devices, self._table, self._choices)
        conflicts = self._conflicts.of(pod) if pod.unbound else None
        return replace(pod, needs=replace(pod.needs, conflicts=conflicts)) if conflicts else pod
