"""Running sums of what pods take of each pool's job, and of each node.

They are rebuilt from the pods' conditions, which users cannot write. A pod counts from the moment
that room is set aside for it until it has surely stopped.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from bridge.k8s.store import Store
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.pool import Waiter, booked_for
from bridge.model.resources import Footprint
from bridge.reconcile.groups.caches.terminations import TerminationCache

_NOTHING = Footprint()


@dataclass(frozen=True, slots=True)
class _Use:
    stage: Literal["promised", "granted", "bound", "deleted"]
    group: str  # of the pool's job; empty for a pod that is in none
    node: str  # by Slurm's name until the pod is bound, and then by Kubernetes'
    booked: Footprint
    requested: Footprint

    @property
    def is_unbound(self) -> bool:
        return self.stage in ("promised", "granted")


def _add(sums: dict[str, Footprint], key: str, footprint: Footprint, step: int) -> None:
    total = sums.get(key, _NOTHING)
    sums[key] = total + footprint if step > 0 else total - footprint
    if not sums[key].pods:
        del sums[key]


class PoolUsage:
    def __init__(self, pods: Store[Pod], terminations: TerminationCache, policy: Policy) -> None:
        self._terminations = terminations
        self._policy = policy
        self._uses: dict[str, _Use] = {}  # by UID
        self._by_group: dict[str, Footprint] = {}
        self._bound: dict[str, Footprint] = {}
        self._unbound: dict[str, Footprint] = {}
        self._unseen: Counter[str] = Counter()
        self.on_freed: Callable[[str], None] = lambda _: None  # takes the job's group
        pods.subscribe(self._on_pod)

    def of(self, group: str) -> Footprint:
        return self._by_group.get(group, _NOTHING)

    @property
    def total(self) -> Footprint:
        return Footprint.total(self._by_group.values())

    def on_node(self, name: str, kube_name: str) -> Footprint:
        """The requests of all of our pods there."""
        return self._bound.get(kube_name, _NOTHING) + self._unbound.get(name, _NOTHING)

    def has_unseen(self, group: str) -> bool:
        """Pods are on their way into the job, or are deleted and may run. Its group lacks both."""
        return group in self._unseen

    def group_for(self, uid: str) -> str | None:
        """Of the job that has room set aside for a pod."""
        use = self._uses.get(uid)
        return use.group if use and use.is_unbound else None

    def promise(self, waiter: Waiter, group: str, node: str) -> Callable[[], None]:
        """Returns an undo, which does nothing once the pod's record names the job."""
        uid, use = waiter.pod.uid, _Use("promised", group, node, waiter.booked, waiter.requested)
        self._set(uid, use)
        return lambda: self._set(uid, None) if self._uses.get(uid) is use else None

    def _count(self, use: _Use, step: int) -> None:
        _add(self._unbound if use.is_unbound else self._bound, use.node, use.requested, step)
        if use.group:
            _add(self._by_group, use.group, use.booked, step)
        if use.group and use.stage != "bound":
            self._unseen[use.group] += step
            if not self._unseen[use.group]:
                del self._unseen[use.group]

    def _set(self, uid: str, use: _Use | None) -> None:
        if use == (earlier := self._uses.get(uid)):
            return
        if use:
            self._uses[uid] = use
            self._count(use, 1)
        else:
            del self._uses[uid]
        if earlier:
            self._count(earlier, -1)
            stays = use and use.group == earlier.group and earlier.booked.fits(use.booked)
            if earlier.group and not stays:
                self.on_freed(earlier.group)

    def _use_of(self, pod: Pod) -> _Use | None:
        ref = pod.job_ref if pod.in_pool and pod.stage == "granted" else None
        node = pod.node or (ref.slot.node if ref and ref.slot else None)
        if pod.done or node is None:
            return None
        return _Use(
            "bound" if pod.node else "granted",
            ref.gang if ref else "",
            node,
            booked_for(pod, self._policy),
            Footprint.of(dict(pod.needs.requests)),
        )

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if after:
            earlier, use = self._uses.get(after.uid), self._use_of(after)
            if use or not (earlier and earlier.stage == "promised" and after.unbound):
                self._set(after.uid, use)
        elif before and (earlier := self._uses.get(before.uid)):
            seconds = (self._terminations.gone_by(before.uid) or 0) - time.monotonic()
            if seconds > 0:
                self._set(before.uid, replace(earlier, stage="deleted"))
                asyncio.get_running_loop().call_later(seconds, self._set, before.uid, None)
            else:
                self._set(before.uid, None)
