"""An index of the queued pods whose bind would change which nodes their replicas may use."""

from collections.abc import Callable, Sequence

from bridge.formats.names import TAINT
from bridge.k8s.store import Store
from bridge.model.pod import Pod
from bridge.model.pod_rules import PodQuery
from bridge.model.selector import HOSTNAME


def _template(pod: Pod) -> str | None:
    """Equal for pods that ask the same of Slurm, so that if one must wait, so would the others."""
    needs = pod.needs
    rules = (
        needs.spread
        or needs.pod_affinity
        or any(t.topology != HOSTNAME for t in needs.anti_affinity)
    )
    if not rules or pod.volume_claims or pod.uses_devices:  # each may have nodes of its own
        return None
    options = (pod.size, pod.priority_class, frozenset(pod.annotations.items()))
    where = (needs.requests, needs.node_selector, needs.affinity)
    return f"{pod.namespace}/{hash((pod.controller, options, where))}"


def _queued_template(pod: Pod | None) -> str | None:
    if not (pod and pod.unbound and pod.job_ref and pod.stage == "queued") or pod.job_ref.gang:
        return None
    is_held = pod.job_ref.queue and pod.job_ref.queue.reason.startswith("JobHeld")
    return None if is_held else _template(pod)


def _tolerates_as_much(replica: Pod, pod: Pod) -> bool:
    """We add tolerations pod by pod, so they cannot be part of the template."""
    own = (each for each in pod.needs.tolerations if each.key != TAINT)
    return all(each in replica.needs.tolerations for each in own)


class QueuedReplicas:
    def __init__(self, pods: Store[Pod], on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._queued = pods.index(_queued_template)
        pods.subscribe(self._on_pod)

    def of(self, pod: Pod, queries: Sequence[PodQuery]) -> list[Pod]:
        """Those that are like this pod, and that these queries of its would count."""
        if not queries or pod.stage == "queued" or (template := _template(pod)) is None:
            return []
        replicas = (each for each in self._queued(template) if _tolerates_as_much(each, pod))
        return [each for each in replicas if any(query.matches(each) for query in queries)]

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if _queued_template(before) != _queued_template(after):
            self._on_change()
