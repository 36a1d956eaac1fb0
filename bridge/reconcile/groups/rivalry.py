"""The nodes that placed pods close to others, by anti-affinity or by a host port.

Slurm knows nothing of either. The counts are kept up as pods come and go, so that an answer never
costs a pass over all pods for each one that asks.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from bridge.k8s.store import Store
from bridge.model.node import Node
from bridge.model.pod import HostPort, Pod
from bridge.model.selector import HOSTNAME, AntiAffinityTerm
from bridge.placement.filters import PORT_TAKEN, REPELLED
from bridge.reconcile.groups import words

_MAX_ANSWERS = 1024
_TERMS = 64  # from this many, those that no pod asks about any more are dropped
_TURN_SECONDS = 3

Barred = frozenset[tuple[str, str]]


def _count(tallies: dict[Hashable, Counter[str]], key: Hashable, node: str, step: int) -> bool:
    """Returns whether the set of nodes has changed."""
    tally = tallies[key]
    tally[node] += step
    if not tally[node]:
        del tally[node]
    return node not in tally or tally[node] == step


def _stakes(pods: Iterable[Pod]) -> Iterator[Hashable]:
    """What pods like these would fight over, if Slurm put them on one node."""
    for pod in pods:
        yield from pod.needs.host_ports
        yield from (term for term in pod.needs.repels if term.matches(pod.namespace, pod.labels))


class Rivalry:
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
        self._having: dict[Hashable, Counter[str]] = defaultdict(Counter)
        self._matched: dict[Hashable, Counter[str]] = {}
        self._tidy_at = _TERMS
        self._answers: dict[Hashable, Barred] = {}
        self._turns: dict[Hashable, tuple[str, float]] = {}  # a pod's UID, and since when
        pods.subscribe(lambda before, after: self._note(before, after, ours=True))
        foreign_pods.subscribe(lambda before, after: self._note(before, after, ours=False))
        nodes.subscribe(lambda *_: self._answers.clear())

    def _note(self, before: Pod | None, after: Pod | None, *, ours: bool) -> None:
        changed = False
        for pod, step in ((after, 1), (before, -1)):
            if pod is None or pod.node is None or not pod.active:
                continue
            for key in (*pod.needs.repels, *(pod.needs.host_ports if ours else ())):
                changed |= _count(self._having, key, pod.node, step)
                if not self._having[key]:
                    del self._having[key]
            for term in self._matched:
                if isinstance(term, AntiAffinityTerm) and term.matches(pod.namespace, pod.labels):
                    changed |= _count(self._matched, term, pod.node, step)
        if changed:
            self._answers.clear()
            self._on_change()

    def _matching(self, term: AntiAffinityTerm) -> Iterable[str]:
        if term not in self._matched:
            if len(self._matched) >= self._tidy_at:
                asked = {term for pod in self._pods.all if pod.unbound for term in pod.needs.repels}
                self._matched = {key: self._matched[key] for key in self._matched.keys() & asked}
                self._answers.clear()
                self._tidy_at = max(_TERMS, 2 * len(self._matched))
            pods = (*self._pods.all, *self._foreign_pods.all)
            self._matched[term] = Counter(
                p.node for p in pods if p.node and p.active and term.matches(p.namespace, p.labels)
            )
        return self._matched[term]

    def _domain(self, term: AntiAffinityTerm) -> Iterable[str]:
        """The nodes that share a zone, or the like, with a pod that has this term."""
        hosts, key = self._having[term], term.topology
        if key == HOSTNAME:
            return hosts
        values = {node.labels.get(key) for node in self._nodes.all if node.name in hosts} - {None}
        return [node.name for node in self._nodes.all if node.labels.get(key) in values]

    def barred(self, pod: Pod) -> Barred:
        against = frozenset(
            key
            for key in self._having
            if (isinstance(key, AntiAffinityTerm) and key.matches(pod.namespace, pod.labels))
            or (isinstance(key, HostPort) and any(map(key.clashes, pod.needs.host_ports)))
        )
        question = (against, pod.needs.repels)
        if question not in self._answers:
            found = {(name, REPELLED) for term in pod.needs.repels for name in self._matching(term)}
            for key in against:
                if isinstance(key, AntiAffinityTerm):
                    found.update((name, REPELLED) for name in self._domain(key))
                else:
                    found.update((name, PORT_TAKEN) for name in self._having[key])
            if len(self._answers) >= _MAX_ANSWERS:
                self._answers.clear()
            self._answers[question] = frozenset(found)
        return self._answers[question]

    def must_wait(self, members: Sequence[Pod]) -> bool:
        """Replicas that repel each other ask one at a time, or Slurm would pack them together."""
        now, uids = time.monotonic(), {pod.uid for pod in members}
        turns = (self._turns[stake] for stake in _stakes(members) if stake in self._turns)
        return any(
            uid not in uids
            and now - since < _TURN_SECONDS
            and (holder := self._pods.get(uid)) is not None
            and holder.unbound
            and not (
                holder.waiting and holder.waiting.reason in (words.UNSCHEDULABLE, words.REFUSED)
            )
            for uid, since in turns
        )

    def take_turn(self, uids: Iterable[str]) -> None:
        now = time.monotonic()
        for pod in filter(None, map(self._pods.get, uids)):
            for stake in _stakes([pod]):
                self._turns = {k: v for k, v in self._turns.items() if now - v[1] < _TURN_SECONDS}
                self._turns[stake] = (pod.uid, now)
