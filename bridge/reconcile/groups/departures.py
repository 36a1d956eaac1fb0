"""When pods will have stopped. A container can outlive its pod's object by the grace period."""

import asyncio
import time
from collections.abc import Callable, Sequence

from bridge.k8s.store import Store
from bridge.model.job import Member
from bridge.model.pod import Pod
from bridge.reconcile.groups.observed import Neighbour

MARGIN = 5
_REMEMBER = 600


class Departures:
    def __init__(self, pods: Store[Pod], pods_on: Callable[[str], Sequence[Pod]]) -> None:
        self._pods_on = pods_on
        self._stops_by: dict[str, float] = {}
        self._gone_by: dict[str, float] = {}
        self._ghosts: Store[Pod] = Store()
        self._ghosts_on = self._ghosts.index(lambda pod: pod.node)
        pods.subscribe(self._note)

    def gone_by(self, uid: str) -> float | None:
        return self._gone_by.get(uid)

    def neighbours(self, node: str) -> list[Neighbour]:
        return [
            *(Neighbour(pod, self._stops_by.get(pod.uid)) for pod in self._pods_on(node)),
            *(Neighbour(pod, self._gone_by.get(pod.uid)) for pod in self._ghosts_on(node)),
        ]

    def found_gone(self, member: Member, *, stopped: bool) -> None:
        """The pod went while nobody watched, perhaps a moment ago."""
        self._hold(member.uid, 0 if stopped else member.grace + MARGIN)

    def _hold(self, uid: str, seconds: float) -> None:
        self._gone_by[uid] = time.monotonic() + seconds
        asyncio.get_running_loop().call_later(seconds + _REMEMBER, self._gone_by.pop, uid, None)

    def _note(self, before: Pod | None, after: Pod | None) -> None:
        now = time.monotonic()
        if after and after.terminating:
            # The first word stands: a forced delete does not shorten a stop that has begun.
            self._stops_by.setdefault(after.uid, now + (after.deletion_grace or after.grace))
        if before and not after:
            stops_by = self._stops_by.pop(before.uid, now + before.grace)
            # After a gap in the watch, a bind whose reply was lost may have gone unseen.
            granted = before.placeholder and before.placeholder.stage == "granted"
            may_run = not before.done and (before.node or granted)
            seconds = max(0, stops_by + MARGIN - now) if may_run else 0
            self._hold(before.uid, seconds)
            if seconds:
                self._ghosts.set(before.uid, before)
                asyncio.get_running_loop().call_later(seconds, self._ghosts.set, before.uid, None)
