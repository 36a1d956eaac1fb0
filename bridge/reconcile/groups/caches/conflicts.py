"""The nodes that bound pods rule out for others, by anti-affinity or by a host port.

Slurm knows nothing of either. The counts are kept up as pods come and go, so that an answer never
costs a pass over all pods for each one that asks.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from cachetools import LRUCache

from bridge.k8s.store import Store
from bridge.model.node import Node
from bridge.model.pod import HostPort, Pod
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.rejections import AntiAffinity, HostPortConflict
from bridge.model.reservation import Conflict
from bridge.model.selector import HOSTNAME, PodTerm

_MAX_ANSWERS = 1024
_MIN_TERMS = 64  # from this many, those that no pod asks about any more are dropped

K = TypeVar("K")
RuledOut = frozenset[tuple[str, Rejection]]  # nodes by Kubernetes' name, each with the reason


def _count(counts: dict[K, Counter[str]], key: K, node: str, step: int) -> bool:
    """Returns whether the set of nodes has changed."""
    by_node = counts[key]
    by_node[node] += step
    if not by_node[node]:
        del by_node[node]
    return node not in by_node or by_node[node] == step


class Conflicts:
    def __init__(
        self,
        pods: Store[Pod],
        foreign_pods: Store[Pod],
        nodes: Store[Node],
        on_change: Callable[[], None],
    ) -> None:
        self._pods, self._foreign_pods, self._nodes = pods, foreign_pods, nodes
        self._on_change = on_change
        # The nodes of the pods that have a term or a port; and of those that a term matches.
        self._having: dict[Conflict, Counter[str]] = defaultdict(Counter)
        self._matched: dict[PodTerm, Counter[str]] = {}
        self._prune_at = _MIN_TERMS
        self._answers: LRUCache[Hashable, RuledOut] = LRUCache(_MAX_ANSWERS)
        pods.subscribe(lambda before, after: self._on_pod(before, after, ours=True))
        foreign_pods.subscribe(lambda before, after: self._on_pod(before, after, ours=False))
        nodes.subscribe(lambda *_: self._answers.clear())

    def of(self, pod: Pod) -> RuledOut:
        own = pod.needs.anti_affinity
        against = frozenset(
            key
            for key in self._having
            if (isinstance(key, PodTerm) and key.matches(pod.namespace, pod.labels))
            or (isinstance(key, HostPort) and any(map(key.clashes, pod.needs.host_ports)))
        )
        if not (against or own):
            return frozenset()
        if (against, own) not in self._answers:
            self._answers[against, own] = self._ruled_out(against, own)
        return self._answers[against, own]

    def _ruled_out(self, against: Iterable[Conflict], own: Iterable[PodTerm]) -> RuledOut:
        by_terms, by_ports = {name for term in own for name in self._matching(term)}, set[str]()
        for key in against:
            if isinstance(key, PodTerm):
                by_terms.update(self._domain(key))
            else:
                by_ports.update(self._having[key])
        reasons = ((by_terms, AntiAffinity()), (by_ports, HostPortConflict()))
        return frozenset((name, reason) for names, reason in reasons for name in names)

    def _on_pod(self, before: Pod | None, after: Pod | None, *, ours: bool) -> None:
        changed = False
        for pod, step in ((after, 1), (before, -1)):
            if pod is None or pod.node is None or not pod.active:
                continue
            ports = pod.needs.host_ports if ours else ()  # the others' count in the node's room
            for key in list[Conflict]((*pod.needs.anti_affinity, *ports)):
                changed |= _count(self._having, key, pod.node, step)
                if not self._having[key]:
                    del self._having[key]
            for term in self._matched:
                if term.matches(pod.namespace, pod.labels):
                    changed |= _count(self._matched, term, pod.node, step)
        if changed:
            self._answers.clear()
            self._on_change()

    def _matching(self, term: PodTerm) -> Iterable[str]:
        if term not in self._matched:
            if len(self._matched) >= self._prune_at:
                self._prune()
            pods = (*self._pods.all, *self._foreign_pods.all)
            self._matched[term] = Counter(
                p.node for p in pods if p.node and p.active and term.matches(p.namespace, p.labels)
            )
        return self._matched[term]

    def _prune(self) -> None:
        asked = {term for pod in self._pods.all if pod.unbound for term in pod.needs.anti_affinity}
        self._matched = {term: self._matched[term] for term in self._matched.keys() & asked}
        self._answers.clear()
        self._prune_at = max(_MIN_TERMS, 2 * len(self._matched))

    def _domain(self, term: PodTerm) -> Iterable[str]:
        """The nodes that share a zone, or the like, with a pod that has this term."""
        hosts, key = self._having[term], term.topology
        if key == HOSTNAME:
            return hosts
        values = {node.labels.get(key) for node in self._nodes.all if node.name in hosts} - {None}
        return [node.name for node in self._nodes.all if node.labels.get(key) in values]
