"""Evicts the replica that is due. The lifecycle then releases its job, as after any deletion."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import structlog

from bridge.k8s.api import Api, ConflictError, KubeError, NotFoundError, RejectedError
from bridge.k8s.events import Events
from bridge.k8s.eviction import evict
from bridge.model.backend import Backend
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.reasons import rotation
from bridge.model.reasons.base import Event
from bridge.model.wording import speaking
from bridge.observe import metrics
from bridge.observe.by_cluster import working_for
from bridge.reconcile.groups.caches.group_index import Entry, GroupIndex
from bridge.reconcile.job_of_pod import jobs_of
from bridge.reconcile.queue import WorkQueue
from bridge.reconcile.rotation.schedule import (
    Expiring,
    LastEviction,
    awaits_replacement,
    candidates,
    is_replica,
    next_due,
    serves,
    serves_alone,
    why_futile,
)

log = structlog.get_logger()

_BATCH_SECONDS = 1
_RETRY_SECONDS = 5  # as kubectl drain does
_SLOW_RETRY_SECONDS = 60


class RotationReconciler:
    """Its keys are the UIDs of controllers. Their replicas may be in any cluster."""

    def __init__(
        self,
        api: Api,
        backends: Mapping[str, Backend],
        policies: Mapping[str, Policy],
        index: GroupIndex,
        events: Events,
    ) -> None:
        self._api = api
        self._backends = backends
        self._policies = policies
        self._events = events
        self._replicas: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._last: dict[str, LastEviction] = {}
        self.queue = WorkQueue("rotation", self._reconcile)
        index.follow(self._on_entry)

    def _on_entry(self, before: Entry | None, after: Entry | None) -> None:
        if before and is_replica(before.pod):
            self._replicas[before.pod.workload.owner].pop(before.uid, None)
            self.queue.add_after(before.pod.workload.owner, _BATCH_SECONDS)
        if after and is_replica(after.pod) and not after.pod.stopped:
            self._replicas[after.pod.workload.owner][after.uid] = after.pod
            self.queue.add_after(after.pod.workload.owner, _BATCH_SECONDS)

    def _expiring(self, replicas: Sequence[Pod], now: float) -> Iterator[Expiring]:
        for pod in filter(serves, replicas):
            backend = self._backends.get(pod.job_ref.cluster) if pod.job_ref else None
            for job in jobs_of(pod, backend) if backend else ():
                if (found := Expiring.of(pod, job)) and now < found.stop_at:
                    yield found

    async def _reconcile(self, key: str) -> float | None:
        replicas, now = [*self._replicas[key].values()], time.time()
        if not replicas:
            del self._replicas[key]
        last = self._last.get(key)
        if not (found := next_due(self._expiring(candidates(replicas, last), now))):
            self._last.pop(key, None)
            # Their jobs are not known while a cluster is down.
            limited = any(serves(pod) and pod.job_ref and pod.job_ref.ends_at for pod in replicas)
            return _SLOW_RETRY_SECONDS if limited else None
        due, when = found
        if now < when:
            if last and not awaits_replacement(replicas, due, last, now):
                del self._last[key]
            return when - now
        backend = self._backends[due.job.cluster]
        with working_for(backend.cluster), speaking(backend.wording):
            if futile := why_futile(due, self._policies[due.job.cluster].tenancy):
                self._emit(due, futile)
                return due.stop_at - now
            awaits = awaits_replacement(replicas, due, last, now)
            if awaits or serves_alone(due.pod, replicas):
                if now > (when + due.stop_at) / 2:
                    why = rotation.AwaitsReplacement if awaits else rotation.OnlyOneServes
                    self._emit(due, why(due.stop_at))
                return _RETRY_SECONDS
            return await self._rotate(key, due, backend)

    async def _rotate(self, key: str, due: Expiring, backend: Backend) -> float:
        if backend.outage:  # a replacement could not start
            return _RETRY_SECONDS
        before = {**self._replicas[key]}
        job = await backend.read_job(due.job.id)  # an admin may have extended it
        if not job or not due.pod.refers_to(job) or Expiring.of(due.pod, job) != due:
            return _BATCH_SECONDS
        if before != self._replicas[key]:
            return _BATCH_SECONDS
        try:
            await evict(self._api, due.pod)
        except (ConflictError, NotFoundError):
            raise
        except RejectedError as error:
            self._emit(due, rotation.EvictionForbidden(due.stop_at, str(error).rstrip(".")))
            return _SLOW_RETRY_SECONDS
        except KubeError as error:
            self._emit(due, rotation.EvictionRefused(due.stop_at, str(error).rstrip(".")))
            return _RETRY_SECONDS
        self._last[key] = LastEviction.of(due.pod, before.values(), time.time())
        metrics.PODS_DELETED.labels("ROTATED").inc()
        self._emit(due, rotation.Rotated(job.id, due.stop_at))
        log.info("evicted a replica ahead of its time limit", pod=due.pod.path, job=job.id)
        return _RETRY_SECONDS

    def _emit(self, due: Expiring, event: Event) -> None:
        events = self._events.of_cluster(due.job.cluster) if due.job.cluster else self._events
        events.emit(due.pod, event.reason, str(event), warning=event.warning)
