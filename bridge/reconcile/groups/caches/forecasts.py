"""Gathers what a first choice of nodes depends on: who is where, and who is about to be."""

from collections import Counter
from collections.abc import Hashable

from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.pod import Pod
from bridge.model.reasons.base import Code
from bridge.model.reservation import ExpectedNode
from bridge.model.resources import Size
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.inter_pod import required_queries
from bridge.placement.scores import preferred_queries
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.pod_counts import PodCounts
from bridge.reconcile.groups.group import Group
from bridge.reconcile.groups.snapshot import Forecast
from bridge.reconcile.reservations import Reservations


class Forecasts:
    def __init__(
        self,
        backend: Backend,
        cache: Cache,
        groups: GroupIndex,
        counts: PodCounts,
        reservations: Reservations,
    ) -> None:
        self._backend = backend
        self._cache = cache
        self._groups = groups
        self._counts = counts
        self._reservations = reservations
        self._native: dict[str, Size] = {}
        self._without_job: Counter[Hashable] = Counter()  # pods, by namespace and controller
        backend.nodes.on_machine(self._on_machine)
        cache.pods.subscribe(self._on_pod)

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        for pod, step in ((after, 1), (before, -1)):
            if pod and pod.unbound and not pod.job_ref:
                key = (pod.namespace, pod.controller)
                self._without_job[key] += step
                if not self._without_job[key]:
                    del self._without_job[key]

    def _on_machine(self, name: str) -> None:
        status = self._backend.nodes.status(name)
        if status and status.native.cpus:
            self._native[name] = status.native
        else:
            self._native.pop(name, None)

    def of(self, group: Group, cluster: ClusterSnapshot) -> Forecast | None:
        """None for a group that has no request to make, or nothing to choose by."""
        if not group.ready or any(job.live for job in self._backend.jobs(group.key)):
            return None
        pod = group.ready[0]
        if not (pod.needs.has_pod_rules or pod.preferences or cluster.has_soft_taints):
            return None
        bound = self._counts.of(pod, (*required_queries(pod.needs), *preferred_queries(pod)))
        expected = {query: Counter[str]() for query in bound}
        used, placed = dict(self._backend.usage), set[str]()
        for reservation in self._reservations.all(ExpectedNode):
            other, where = self._cache.pods.get(reservation.holder), reservation.subject
            if (
                not (other and other.unbound and isinstance(where, ExpectedNode))
                or other.uid == pod.uid
            ):
                continue
            if other.waiting and other.waiting.reason == Code.REFUSED_BY_SLURM:
                continue
            for query in (query for query in bound if query.matches(other)):
                expected[query][where.node] += 1
            if machine := cluster.machine_at(where.node):
                placed.add(other.uid)
                jobs = self._backend.jobs(self._groups.key_of(other))
                if not any(job.live and job.shares for job in jobs):  # or it is counted already
                    used[machine.name] = used.get(machine.name, Size()) + where.size
        return Forecast(
            bound=bound,
            expected=expected,
            placed=frozenset(placed),
            used=used,
            native=dict(self._native),
            siblings=self._without_job[pod.namespace, pod.controller],
        )
