"""Keeps the metric of waiting pods by reason, and starts that of deleted ones at 0."""

from bridge.k8s.store import Store
from bridge.model.pod import Pod
from bridge.model.reasons.base import Code
from bridge.observe import metrics

_REASONS = tuple(code.value for code in Code)
_OTHER = "Other"  # it has yet to be given one, or has another scheduler's
_DISRUPTIONS = ("CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL", "DISPLACED")


def _reason(pod: Pod | None) -> str | None:
    if not (pod and pod.unbound):
        return None
    return pod.waiting.reason if pod.waiting and pod.waiting.reason in _REASONS else _OTHER


def _count(before: Pod | None, after: Pod | None) -> None:
    earlier, later = _reason(before), _reason(after)
    for reason, step in ((earlier, -1), (later, 1)) if earlier != later else ():
        if reason:
            metrics.PODS_WAITING.labels(reason).inc(step)


def count_waiting_pods(pods: Store[Pod]) -> None:
    """Call this while the store is empty. A series that begins at 0 shows its first rise."""
    for reason in (*_REASONS, _OTHER):
        metrics.PODS_WAITING.labels(reason).set(0)
    pods.subscribe(_count)


def start_deletion_counts() -> None:
    for state in _DISRUPTIONS:
        metrics.PODS_DELETED.labels(state)
