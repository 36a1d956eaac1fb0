"""An autoscaler buys a node for an Unschedulable pod only as that pod is written.

With no toleration of our taint, Karpenter buys nodes without end, and cluster-autoscaler none.
Other pods are spared the write, since neither a bind nor kubelet looks at NoSchedule.
"""

from collections.abc import Iterable

from bridge.model.backoff import backoff
from bridge.model.pod import Pod, Waiting
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Action, Publish, TryTolerate, Wait, at_rest
from bridge.reconcile.groups.observed import Observed

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 600


def tolerate_unschedulable(
    seen: Observed, pods: Iterable[tuple[Pod, Waiting | None]], now: float
) -> list[Action]:
    """Each pod comes with the reason that it shows, or is about to."""
    lacking = [
        pod
        for pod, waiting in pods
        if waiting and waiting.reason == words.UNSCHEDULABLE and pod.unbound
        if not pod.needs.tolerates(seen.policy.taint)
    ]
    if not lacking:
        return []
    tries, failed_at = seen.memory.untolerated or (0, now)
    if tries and (left := failed_at + backoff(tries, _FIRST_PAUSE, _LONGEST_PAUSE) - now) > 0:
        return [Wait(left)]
    return [TryTolerate(pod, seen.policy.taint, tries + 1) for pod in lacking]


def tolerate_before(seen: Observed, step: Iterable[Action], now: float) -> list[Action]:
    """What should be tried before this step calls any pod Unschedulable."""
    told = ((each.pod, each.waiting) for each in step if isinstance(each, Publish))
    actions = tolerate_unschedulable(seen, told, now)
    return [] if at_rest(actions) else actions
