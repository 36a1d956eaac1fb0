"""How many bound pods each node has, for each query that a waiting pod's rules make.

The counts are kept up as pods come and go, so that an answer never costs a pass over all pods for
each one that asks.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from bridge.k8s.store import Store
from bridge.model.pod import Pod
from bridge.model.pod_rules import Counts, PodQuery

_MIN_QUERIES = 64  # from this many, those that no pod asks about any more are dropped


class PodCounts:
    def __init__(
        self, pods: Store[Pod], foreign_pods: Store[Pod], on_change: Callable[[], None]
    ) -> None:
        self._pods, self._foreign_pods = pods, foreign_pods
        self._on_change = on_change
        self._counts: dict[PodQuery, Counter[str]] = {}
        self._copies: dict[PodQuery, dict[str, int]] = {}
        self._asked: dict[str, set[PodQuery]] = {}  # by the UID of a pod that waits
        self._prune_at = _MIN_QUERIES
        pods.subscribe(lambda before, after: self._on_pod(before, after, ours=True))
        foreign_pods.subscribe(lambda before, after: self._on_pod(before, after, ours=False))

    def of(self, pod: Pod, queries: Iterable[PodQuery]) -> Counts:
        """The counts as they are now. Changes are told for as long as the pod waits."""
        if not (asked := set(queries)):
            return {}
        self._asked.setdefault(pod.uid, set()).update(asked)
        if len(self._counts) >= self._prune_at:
            wanted = {query for queries in self._asked.values() for query in queries}
            self._counts = {query: self._counts[query] for query in self._counts.keys() & wanted}
            self._copies.clear()
            self._prune_at = max(_MIN_QUERIES, 2 * len(self._counts))
            self._on_change()  # no change will be told for an answer that rests on one of those
        for query in asked - self._counts.keys():
            stores = ((self._pods, True), (self._foreign_pods, False))
            self._counts[query] = Counter(
                each.node or ""
                for store, ours in stores
                for each in store.all
                if _counts(query, each, ours=ours)
            )
        self._copies |= {query: dict(self._counts[query]) for query in asked - self._copies.keys()}
        return {query: self._copies[query] for query in asked}

    def _on_pod(self, before: Pod | None, after: Pod | None, *, ours: bool) -> None:
        if before and not (after and after.unbound):
            self._asked.pop(before.uid, None)
        changed = False
        for query, counts in self._counts.items():
            was, is_now = (
                p.node if p and _counts(query, p, ours=ours) else None for p in (before, after)
            )
            if was != is_now:
                changed = True
                self._copies.pop(query, None)
                counts.update([is_now] if is_now else [])
                counts.subtract([was] if was else [])
                if was and not counts[was]:
                    del counts[was]
        if changed:
            self._on_change()


def _counts(query: PodQuery, pod: Pod, *, ours: bool) -> bool:
    if pod.node is None or pod.stopped or not query.matches(pod):
        return False
    return (
        not pod.terminating
        or query.terminating == "all"
        or (query.terminating == "foreign" and not ours)
    )
