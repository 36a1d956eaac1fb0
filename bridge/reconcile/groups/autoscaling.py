"""An autoscaler buys a node for an Unschedulable pod only as that pod is written.

With no toleration of our taint, Karpenter buys nodes without end, and cluster-autoscaler none.
Other pods are spared the write, since neither a bind nor kubelet looks at NoSchedule.
"""

from collections.abc import Iterable
from dataclasses import replace

from bridge.model.pod import Pod, Waiting
from bridge.model.policy import Policy
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Action, Publish, Tolerate


def tolerate_unschedulable(
    pods: Iterable[tuple[Pod, Waiting | None]], policy: Policy
) -> list[Action]:
    """Each pod comes with the reason that it shows, or is about to."""
    return [
        Tolerate(pod, replace(policy.taint, effect="NoSchedule"))
        for pod, waiting in pods
        if waiting and waiting.reason == words.UNSCHEDULABLE and pod.unbound
        if not (pod.toleration_refused or pod.needs.tolerates(policy.taint))
    ]


def tolerate_before(step: Iterable[Action], policy: Policy) -> list[Action]:
    """What must be written before this step may call any pod Unschedulable."""
    told = ((each.pod, each.waiting) for each in step if isinstance(each, Publish))
    return tolerate_unschedulable(told, policy)
