"""The nodes that bound pods rule out for a waiting pod, by its rules, by theirs, or by a port.

Slurm knows nothing of any of these.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from cachetools import LRUCache

from bridge.k8s.cache import Cache
from bridge.model.node import Node
from bridge.model.pod import HostPort, Pod
from bridge.model.pod_rules import Counts, PodTerm
from bridge.model.policy import Policy
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.rejections import AntiAffinity, HostPortConflict
from bridge.model.reservation import Conflict
from bridge.model.selector import HOSTNAME, selects
from bridge.placement import inter_pod
from bridge.reconcile.groups.caches.pod_counts import PodCounts

_MAX_ANSWERS = 1024

RuledOut = frozenset[tuple[str, Rejection]]  # nodes by Kubernetes' name, each with the reason


def _imposed(pod: Pod | None, *, ours: bool) -> Iterator[tuple[Conflict, str]]:
    """What a bound pod asks of others, with its node.

    Once one of ours is terminating, the check before a bind waits for it on its own node.
    """
    if pod is None or pod.node is None or pod.stopped:
        return
    awaited = ours and pod.terminating
    for term in pod.needs.anti_affinity:
        if not (awaited and term.topology == HOSTNAME and term.namespace_selector is None):
            yield term, pod.node
    if ours and not awaited:  # the ports of other schedulers' pods count in the node's room
        yield from ((port, pod.node) for port in pod.needs.host_ports)


class Conflicts:
    def __init__(self, cache: Cache, policy: Policy, on_change: Callable[[], None]) -> None:
        self._cache = cache
        self._policy = policy
        self._on_change = on_change
        self.counts = PodCounts(cache.pods, cache.foreign_pods, self._invalidate)
        self._imposing: dict[Conflict, Counter[str]] = defaultdict(Counter)  # pods, by node
        self._answers: LRUCache[Hashable, RuledOut] = LRUCache(_MAX_ANSWERS)
        cache.pods.subscribe(lambda before, after: self._on_pod(before, after, ours=True))
        cache.foreign_pods.subscribe(lambda before, after: self._on_pod(before, after, ours=False))
        cache.nodes.subscribe(self._on_node)

    def of(self, pod: Pod) -> RuledOut:
        """The pod's own terms must have been resolved."""
        against = frozenset(each for each in self._imposing if self._applies(each, pod))
        counts = self.counts.of(pod, inter_pod.required_queries(pod.needs))
        if not (against or counts):
            return frozenset()
        itself = (query for query in counts if query.matches(pod))
        spread = (each.term.matches(pod.namespace, pod.labels) for each in pod.needs.spread)
        key = (against, pod.needs if counts else None, frozenset(itself), tuple(spread))
        if key not in self._answers:
            self._answers[key] = self._ruled_out(pod, against, counts)
        return self._answers[key]

    def _applies(self, conflict: Conflict, pod: Pod) -> bool:
        if isinstance(conflict, HostPort):
            return any(map(conflict.clashes, pod.needs.host_ports))
        if conflict.namespace_selector is None or not selects(conflict.selector, pod.labels):
            return conflict.matches(pod.namespace, pod.labels)
        labels = self._cache.namespaces.labels_of(pod.namespace)  # in doubt, it does apply
        selected = labels is None or selects(conflict.namespace_selector, labels)
        return selected or conflict.matches(pod.namespace, pod.labels)

    def _ruled_out(self, pod: Pod, against: Iterable[Conflict], counts: Counts) -> RuledOut:
        """A node can have several reasons, since a gang's own members may cure the first."""
        nodes = self._cache.nodes.all
        found = {*inter_pod.ruled_out(pod, nodes, self._policy, counts).items()}
        for each in against:
            if isinstance(each, PodTerm):
                names = inter_pod.same_domains(self._imposing[each], nodes, each.topology)
                found.update((name, AntiAffinity()) for name in names)
            else:
                found.update((name, HostPortConflict()) for name in self._imposing[each])
        return frozenset(found)

    def _on_node(self, *versions: Node | None) -> None:
        before, after = (
            node and (node.labels, [t for t in node.taints if not self._policy.reserves(t)])
            for node in versions
        )
        if before != after:
            self._answers.clear()

    def _on_pod(self, before: Pod | None, after: Pod | None, *, ours: bool) -> None:
        changed = False
        for pod, step in ((after, 1), (before, -1)):
            for conflict, node in _imposed(pod, ours=ours):
                by_node = self._imposing[conflict]
                by_node[node] += step
                changed |= by_node[node] in (0, step)
                if not by_node[node]:
                    del by_node[node]
                if not by_node:
                    del self._imposing[conflict]
        if changed:
            self._invalidate()

    def _invalidate(self) -> None:
        self._answers.clear()
        self._on_change()
