"""Completes a pod's needs from the caches, before any filter sees it."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from bridge.k8s.cache import Cache
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.pod_rules import PodTerm
from bridge.model.policy import Policy
from bridge.placement.claims import with_claims
from bridge.placement.device_choices import DeviceChoices
from bridge.placement.inter_pod import ordering_queries, required_queries
from bridge.reconcile.groups.caches.conflicts import Conflicts
from bridge.reconcile.groups.caches.queued_replicas import QueuedReplicas


class NeedsResolver:
    """The scheduler and `explain` share it. Make it before the cache runs."""

    def __init__(
        self, cache: Cache, policy: Policy, on_change: Callable[[], None] = lambda: None
    ) -> None:
        """`on_change` hears when other pods or the namespaces may have changed an answer."""
        self._cache = cache
        self._policy = policy
        self._on_change = on_change
        self._choices: DeviceChoices | None = None
        cache.nodes.subscribe(self._on_node)
        self._conflicts = Conflicts(cache, policy, on_change)
        self._replicas = QueuedReplicas(cache.pods, on_change)
        self.counts = self._conflicts.counts
        cache.namespaces.listeners.append(on_change)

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
            pod = with_claims(pod, storage, devices, self._policy.gres, self._choices)
        if not pod.unbound:
            return pod
        if pod.needs.has_pod_rules or pod.preferences:
            pod = self._with_resolved_terms(pod)
            counts = self.counts.of(pod, required_queries(pod.needs))
            queued = self._replicas.of(pod, ordering_queries(pod, counts))
            replicas = frozenset(each.uid for each in queued if self._has_nodes_of(each, pod))
            # A job's own pods come without their workloads.
            in_gang = pod.workload.gang or (pod.job_ref and pod.job_ref.gang)
            pod = replace(pod, queued_replicas=replicas, counts=counts if in_gang else None)
        conflicts = self._conflicts.of(pod)
        return replace(pod, needs=replace(pod.needs, conflicts=conflicts)) if conflicts else pod

    def _has_nodes_of(self, replica: Pod, pod: Pod) -> bool:
        """Other pods rule out no node for the replica that they leave to the pod."""
        theirs, own = map(self._conflicts.of, (self._with_resolved_terms(replica), pod))
        return theirs is own or theirs <= own

    def _with_resolved_terms(self, pod: Pod) -> Pod:
        needs, preferences, namespaces = pod.needs, pod.preferences, self._cache.namespaces

        def resolved(term: PodTerm) -> PodTerm:
            return term.resolved(pod.labels, namespaces.selected_by(term.namespace_selector))

        required = (*needs.pod_affinity, *needs.anti_affinity)
        if namespaces.error and any(term.namespace_selector for term in required):
            unsupported = (*pod.unsupported, f"a namespaceSelector, since {namespaces.error}")
            pod = replace(pod, unsupported=unsupported)
        needs = replace(
            needs,
            pod_affinity=frozenset(map(resolved, needs.pod_affinity)),
            anti_affinity=frozenset(map(resolved, needs.anti_affinity)),
            spread=tuple(each.with_term(resolved(each.term)) for each in needs.spread),
        )
        if preferences:
            preferences = replace(
                preferences,
                pods=tuple((weight, resolved(term)) for weight, term in preferences.pods),
                spread=tuple(each.with_term(resolved(each.term)) for each in preferences.spread),
            )
        return replace(pod, needs=needs, preferences=preferences)
