"""One cluster's writes to a pod, merged with what the other clusters have written there."""

import time
from collections.abc import Mapping
from dataclasses import replace

from bridge.k8s.api import Api, ConflictError
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.cluster_status import shown_job, shown_waiting, statuses_of
from bridge.model.job import JobRef
from bridge.model.pod import ClusterStatus, Pod, Waiting
from bridge.model.reasons.base import Outlook
from bridge.model.reasons.clusters import Withdrawn
from bridge.reconcile.clusters.dispatcher import Dispatcher
from bridge.reconcile.clusters.health import Health


class ClusterWriter(Writer):
    """It takes pods as its cluster sees them. `cache` is the shared one."""

    def __init__(
        self,
        api: Api,
        cache: Cache,
        *,
        cluster: str,
        clusters: tuple[str, ...],
        dispatcher: Dispatcher,
        health: Health,
        events: Events,
    ) -> None:
        super().__init__(api, cache)
        self._cluster, self._clusters = cluster, clusters
        self._dispatcher = dispatcher
        self._health = health
        self._events = events

    def _stored(self, pod: Pod) -> Pod:
        stored, claimant = self._cache.pods.get(pod.uid), self._dispatcher.unit_of(pod).claimant
        if stored is None or stored.version != pod.version:
            raise ConflictError("the pod has changed")
        if stored.node is None and claimant not in (None, self._cluster):
            raise ConflictError("another cluster is recording its win")
        return stored

    def _statuses(self, stored: Pod) -> dict[str, ClusterStatus]:
        return {name: s for name, s in statuses_of(stored).items() if name in self._clusters}

    async def set_status(self, pod: Pod, job_ref: JobRef | None, waiting: Waiting | None) -> None:
        stored = self._stored(pod)
        statuses = self._statuses(stored)
        if stored.unreadable_record or (job_ref and job_ref.cluster != self._cluster):
            await super().set_status(replace(stored, clusters=()), job_ref, waiting)  # as it is
        elif job_ref and job_ref.stage == "granted":
            if stored.stage != "granted" and not self._dispatcher.claim(pod, self._cluster):
                raise ConflictError("another cluster has won")
            # The losers' jobs are released once no pod names them.
            withdrawn = tuple(each for each in statuses.values() if each.withdrawn)
            await self._set_status(stored, job_ref, waiting, withdrawn)
        elif stored.node:
            await super().set_status(stored, job_ref, waiting)
        else:
            earlier = statuses.pop(self._cluster, ClusterStatus(self._cluster))
            is_open = self._cluster in self._dispatcher.unit_of(pod).open_to(stored)
            if is_open or stored.stage == "granted":
                statuses[self._cluster] = self._status(pod, earlier, job_ref, waiting)
            await self._write(stored, statuses)

    def _status(
        self, pod: Pod, earlier: ClusterStatus, job_ref: JobRef | None, waiting: Waiting | None
    ) -> ClusterStatus:
        waiting, now = waiting or earlier.waiting, time.time()
        if waiting and waiting.outlook is not Outlook.IN_LINE:
            return ClusterStatus(self._cluster, job_ref, waiting)
        opened_at = self._dispatcher.unit_of(pod).dispatch.opened_at.get(self._cluster, now)
        since = earlier.since or round(now if earlier.waiting else opened_at, 2)
        return ClusterStatus(self._cluster, job_ref, waiting, since)

    async def _write(self, stored: Pod, statuses: Mapping[str, ClusterStatus]) -> None:
        order = self._dispatcher.unit_of(stored).order
        names = [*dict.fromkeys((*order, *statuses))]
        down = {name: ClusterStatus(name, waiting=why) for name, why in self._health.down.items()}
        shown = [each for name in names if (each := statuses.get(name) or down.get(name))]
        kept = tuple(statuses[name] for name in names if name in statuses)
        await self._set_status(stored, shown_job(kept), shown_waiting(shown), kept)

    async def evict(self, pod: Pod, reason: str, message: str) -> bool:
        """A waiting pod whose job is cancelled is deleted only if it has no other cluster left."""
        if pod.node or pod.job_ref is None:
            return await super().evict(pod, reason, message)
        stored = self._stored(pod)
        statuses = self._statuses(stored)
        gone = {self._cluster, *(name for name, each in statuses.items() if each.withdrawn)}
        unit = self._dispatcher.unit_of(pod)
        if gone.issuperset(unit.winners or unit.order):
            return await super().evict(pod, reason, message)
        if unit.winners and self._cluster not in unit.winners:
            # The cancel is probably our own: the write that named the job may have lost its reply.
            statuses.pop(self._cluster, None)
            await self._write(stored, statuses)
            return False
        waiting = Waiting.of(Withdrawn(pod.job_ref.job_id))
        statuses[self._cluster] = ClusterStatus(self._cluster, None, waiting, withdrawn=True)
        await self._write(stored, statuses)
        self._events.emit(pod, "WithdrawnFromCluster", waiting.message, warning=False)
        return False
