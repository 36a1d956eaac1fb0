"""When pods will have stopped. A container can outlive its pod's object by the grace period."""

import asyncio
import heapq
import time
from collections.abc import Callable, Sequence

from bridge.k8s.store import Store
from bridge.model.job import Member
from bridge.model.pod import Pod
from bridge.reconcile.groups.observed import Neighbour

MARGIN = 5
# Seconds for which a pod is remembered once it has stopped. To forget one too soon is safe: it is
# then read, and waited for as if it had only just gone.
_LONE_SECONDS, _GANG_SECONDS, _UNSEEN_SECONDS = 5, 60, 600
_SWEEP_SECONDS = 5


def _nonce(pod: Pod) -> str | None:
    return pod.job_ref.nonce if pod.job_ref else None


class Departures:
    """A Census. A pod is remembered for a short while, and for as long as its job is live."""

    def __init__(
        self,
        pods: Store[Pod],
        pods_on: Callable[[str], Sequence[Pod]],
        has_live_job: Callable[[Pod], bool],
        sweep_after: Callable[[float], None],
    ) -> None:
        """The caller runs `sweep`, so that sweeps end with the leader's term."""
        self._sweep_after = sweep_after
        self._pods = pods
        self._pods_on = pods_on
        self._has_live_job = has_live_job
        self._recording = pods.index(_nonce)
        self._stops_by: dict[str, float] = {}
        self._gone_by: dict[str, float] = {}
        self._exits: dict[str, float] = {}  # of the pods of gangs, by UID
        self._ghosts: Store[Pod] = Store()
        self._ghosts_on = self._ghosts.index(lambda pod: pod.node)
        self._gone: Store[Pod] = Store()  # of gangs
        self._gone_from = self._gone.index(_nonce)
        self._deleted: dict[str, Pod] = {}
        self._expiries: list[tuple[float, str]] = []  # a heap
        pods.subscribe(self._note)

    def exists(self, uid: str) -> bool:
        return self._pods.get(uid) is not None

    def recording(self, nonce: str) -> list[Pod]:
        return self._recording(nonce)

    def departed(self, nonce: str) -> list[Neighbour]:
        pods = sorted(self._gone_from(nonce), key=lambda pod: self._gone_by.get(pod.uid, 0))
        return [Neighbour(pod, self._gone_by.get(pod.uid)) for pod in pods]

    def last_exit(self, nonce: str) -> float | None:
        pods = (*self._recording(nonce), *self._gone_from(nonce))
        return max((self._exits[p.uid] for p in pods if p.uid in self._exits), default=None)

    def gone_by(self, uid: str) -> float | None:
        return self._gone_by.get(uid)

    def neighbours(self, node: str) -> list[Neighbour]:
        times = [(pod, self._stops_by.get(pod.uid)) for pod in self._pods_on(node)]
        times += [(pod, self._gone_by.get(pod.uid)) for pod in self._ghosts_on(node)]
        return [
            Neighbour(pod, at, at is not None and not self._has_live_job(pod)) for pod, at in times
        ]

    def found_gone(self, member: Member, *, stopped: bool) -> None:
        """The pod went while nobody watched, perhaps a moment ago."""
        self._hold(member.uid, 0 if stopped else member.grace + MARGIN, _UNSEEN_SECONDS)

    def _hold(self, uid: str, seconds: float, remembered_for: float) -> None:
        self._gone_by[uid] = time.monotonic() + seconds
        if not self._expiries:
            self._sweep_after(_SWEEP_SECONDS)
        heapq.heappush(self._expiries, (self._gone_by[uid] + remembered_for, uid))

    def sweep(self) -> None:
        now = time.monotonic()
        while self._expiries and self._expiries[0][0] <= now:
            _, uid = heapq.heappop(self._expiries)
            if (pod := self._deleted.get(uid)) and self._has_live_job(pod):
                heapq.heappush(self._expiries, (now + _GANG_SECONDS, uid))
            elif self._gone_by.get(uid, now) <= now:  # or else it was held again, and has an entry
                self._gone.set(uid, None)
                for table in (self._gone_by, self._exits, self._deleted):
                    table.pop(uid, None)
        if self._expiries:
            self._sweep_after(_SWEEP_SECONDS)

    def _note(self, before: Pod | None, after: Pod | None) -> None:
        now, pod = time.monotonic(), after or before
        in_gang = pod is not None and pod.job_ref is not None and bool(pod.job_ref.gang)
        if pod and in_gang and pod.node and (pod.stopped or after is None):
            self._exits.setdefault(pod.uid, now)
        if after and after.terminating:
            # The first word stands: a forced delete does not shorten a stop that has begun.
            self._stops_by.setdefault(after.uid, now + (after.deletion_grace or after.grace))
        if before and not after:
            stops_by = self._stops_by.pop(before.uid, now + before.grace)
            # After a gap in the watch, a bind whose reply was lost may have gone unseen.
            granted = before.job_ref and before.job_ref.stage == "granted"
            may_run = not before.done and (before.node or granted)
            seconds = max(0, stops_by + MARGIN - now) if may_run else 0
            self._hold(before.uid, seconds, _GANG_SECONDS if in_gang else _LONE_SECONDS)
            self._deleted[before.uid] = before
            if in_gang:
                self._gone.set(before.uid, before)
            if seconds:
                self._ghosts.set(before.uid, before)
                asyncio.get_running_loop().call_later(seconds, self._ghosts.set, before.uid, None)
