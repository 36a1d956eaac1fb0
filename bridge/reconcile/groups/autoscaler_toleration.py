"""Gives an Unschedulable pod our toleration, since an autoscaler judges the pod as it is written.

With no toleration of our taint, Karpenter buys nodes without end, and cluster-autoscaler none.
Other pods are spared the write, since neither a bind nor kubelet looks at NoSchedule.
"""

from collections.abc import Iterable

from bridge.model.backoff import backoff
from bridge.model.pod import Pod, Waiting
from bridge.model.reasons.base import Code
from bridge.reconcile.groups.actions import Action, SetStatus, TryTolerate, Wait, at_rest
from bridge.reconcile.groups.snapshot import Snapshot

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600


def tolerate_unschedulable(
    snapshot: Snapshot, pods: Iterable[tuple[Pod, Waiting | None]], now: float
) -> list[Action]:
    """Each pod comes with the reason that it shows, or is about to."""
    lacking = [
        pod
        for pod, waiting in pods
        if waiting and waiting.reason == Code.UNSCHEDULABLE and pod.unbound
        if not pod.needs.tolerates(snapshot.policy.taint)
    ]
    if not lacking:
        return []
    tries, failed_at = snapshot.retries.toleration_failure or (0, now)
    if tries and (left := failed_at + backoff(tries, _FIRST_PAUSE, _LONGEST_PAUSE) - now) > 0:
        return [Wait(left)]
    return [TryTolerate(pod, snapshot.policy.taint, tries + 1) for pod in lacking]


def tolerate_before(snapshot: Snapshot, step: Iterable[Action], now: float) -> list[Action]:
    """What should be tried before this step calls any pod Unschedulable."""
    statuses = ((each.pod, each.waiting) for each in step if isinstance(each, SetStatus))
    actions = tolerate_unschedulable(snapshot, statuses, now)
    return [] if at_rest(actions) else actions
