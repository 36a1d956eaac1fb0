"""Completes a pod's needs from the caches, before any filter sees it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from bridge.k8s.cache import Cache
from bridge.model.gres import GresTable
from bridge.model.pod import Pod
from bridge.placement.claims import with_claims
from bridge.reconcile.groups.caches.conflicts import Conflicts


class NeedsResolver:
    """The scheduler and `explain` share it. Make it before the cache runs."""

    def __init__(
        self, cache: Cache, table: GresTable, on_change: Callable[[], None] = lambda: None
    ) -> None:
        """`on_change` hears when other pods rule out more nodes, or fewer."""
        self._cache = cache
        self._table = table
        self._conflicts = Conflicts(cache.pods, cache.foreign_pods, cache.nodes, on_change)

    def resolve(self, pods: Iterable[Pod]) -> tuple[Pod, ...]:
        """Add what their claims need, and the nodes that other pods rule out for them."""
        return tuple(map(self._resolve, pods))

    def _resolve(self, pod: Pod) -> Pod:
        if pod.volume_claims or pod.uses_devices:
            storage, devices = self._cache.volumes.snapshot(), self._cache.devices.snapshot()
            pod = with_claims(pod, storage, devices, self._table)
        conflicts = self._conflicts.of(pod) if pod.unbound else None
        return replace(pod, needs=replace(pod.needs, conflicts=conflicts)) if conflicts else pod
