"""When pods will have stopped. A container can outlive its pod's object by the grace period."""

import asyncio
import heapq
import time
from collections.abc import Callable, Sequence

from bridge.k8s.cache import Cache
from bridge.k8s.store import Store
from bridge.model.backend import Backend
from bridge.model.job import Job, Member
from bridge.model.pod import Pod
from bridge.reconcile.groups.allocation import Occupant, Terminations
from bridge.reconcile.job_of_pod import jobs_of, nonce_of

MARGIN_SECONDS = 5
# Seconds for which a pod is remembered once it has stopped. To forget one too soon is safe: it is
# then read, and waited for as if it had only just gone.
_LONE_SECONDS, _GANG_SECONDS, _UNSEEN_SECONDS = 5, 60, 600
_FORGET_SECONDS = 5


class TerminationCache:
    """A deleted pod is remembered for a short while, and as long as a job of its own is live."""

    def __init__(
        self, cache: Cache, backend: Backend, forget_after: Callable[[float], None]
    ) -> None:
        """`forget_after` asks for a call of `forget_old` in so many seconds."""
        self._cache = cache
        self._backend = backend
        self._forget_after = forget_after
        self._stops_by: dict[str, float] = {}  # of terminating pods, by UID
        self._gone_by: dict[str, float] = {}  # of deleted ones
        self._exits: dict[str, float] = {}  # of the pods of gangs
        self._may_run: Store[Pod] = Store()  # deleted, and perhaps not stopped yet
        self._may_run_on = self._may_run.index(lambda pod: pod.node)
        self._deleted_members: Store[Pod] = Store()  # of gangs
        self._deleted_from = self._deleted_members.index(nonce_of)
        self._deleted: dict[str, Pod] = {}
        self._expiries: list[tuple[float, str]] = []  # a heap
        cache.pods.subscribe(self._on_pod)

    def of(self, job: Job, pods: Sequence[Pod]) -> Terminations:
        """`pods` are those in the cache that name the job."""
        gone_by, exits = self._gone_by, self._exits
        deleted = sorted(self._deleted_from(job.meta.nonce), key=lambda p: gone_by.get(p.uid, 0))
        listed = (each for each in job.meta.members if each.uid)
        absent = [each for each in listed if self._cache.pods.get(each.uid) is None]
        uids = (*(each.uid for each in absent), *(pod.uid for pod in deleted))
        return Terminations(
            stopping={p.uid: self._stops_by[p.uid] for p in pods if p.uid in self._stops_by},
            deleted=tuple(Occupant(pod, gone_by.get(pod.uid)) for pod in deleted),
            unseen=tuple(each for each in absent if each.uid not in gone_by),
            gone_by=max((gone_by[uid] for uid in uids if uid in gone_by), default=None),
            last_exit=max(
                (exits[p.uid] for p in (*pods, *deleted) if p.uid in exits), default=None
            ),
        )

    def gone_by(self, uid: str) -> float | None:
        """When a deleted pod has surely stopped."""
        return self._gone_by.get(uid)

    def occupants(self, node: str) -> list[Occupant]:
        """By Kubernetes' name for the node."""
        times = [(pod, self._stops_by.get(pod.uid)) for pod in self._cache.pods_on(node)]
        times += [(pod, self._gone_by.get(pod.uid)) for pod in self._may_run_on(node)]
        return [
            Occupant(pod, at, at is not None and not self._has_live_job(pod)) for pod, at in times
        ]

    def _has_live_job(self, pod: Pod) -> bool:
        return any(job.live for job in jobs_of(pod, self._backend))

    def found_gone(self, member: Member, *, stopped: bool) -> None:
        """The pod went while nobody watched, perhaps a moment ago."""
        self._hold(member.uid, 0 if stopped else member.grace + MARGIN_SECONDS, _UNSEEN_SECONDS)

    def _hold(self, uid: str, seconds: float, remembered_for: float) -> None:
        self._gone_by[uid] = time.monotonic() + seconds
        if not self._expiries:
            self._forget_after(_FORGET_SECONDS)
        heapq.heappush(self._expiries, (self._gone_by[uid] + remembered_for, uid))

    def forget_old(self) -> None:
        now = time.monotonic()
        while self._expiries and self._expiries[0][0] <= now:
            _, uid = heapq.heappop(self._expiries)
            if (pod := self._deleted.get(uid)) and not pod.in_pool and self._has_live_job(pod):
                heapq.heappush(self._expiries, (now + _GANG_SECONDS, uid))
            elif self._gone_by.get(uid, now) <= now:  # or else it was held again, and has an entry
                self._deleted_members.set(uid, None)
                for table in (self._gone_by, self._exits, self._deleted):
                    table.pop(uid, None)
        if self._expiries:
            self._forget_after(_FORGET_SECONDS)

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        now, pod = time.monotonic(), after or before
        in_gang = bool(pod and pod.job_ref and pod.job_ref.gang and not pod.in_pool)
        if pod and in_gang and pod.node and (pod.stopped or after is None):
            self._exits.setdefault(pod.uid, now)
        if after and after.terminating:
            # The first time counts: a forced delete does not shorten a stop that has begun.
            self._stops_by.setdefault(after.uid, now + (after.deletion_grace or after.grace))
        if before and not after:
            stops_by = self._stops_by.pop(before.uid, now + before.grace)
            # After a gap in the watch, a bind whose reply was lost may have gone unseen.
            granted = before.stage == "granted"
            may_run = not before.done and (before.node or granted)
            seconds = max(0, stops_by + MARGIN_SECONDS - now) if may_run else 0
            self._hold(before.uid, seconds, _GANG_SECONDS if in_gang else _LONE_SECONDS)
            self._deleted[before.uid] = before
            if in_gang:
                self._deleted_members.set(before.uid, before)
            if seconds:
                self._may_run.set(before.uid, before)
                asyncio.get_running_loop().call_later(seconds, self._may_run.set, before.uid, None)
