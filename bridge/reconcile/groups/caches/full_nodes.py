"""Nodes that Slurm granted and Kubernetes had no room on. All groups keep off them."""

from collections.abc import Callable, Hashable, Iterable, Mapping

from bridge.model.pod import Pod
from bridge.model.reasons.base import Rejection

# Why the pod has no room on the node, by Slurm's name, if Slurm does not know that.
Check = Callable[[Pod, str], Rejection | None]


def _shape(pod: Pod) -> Hashable:
    """Pods of one shape have room on the same nodes."""
    return pod.needs, pod.size, pod.volume_claims and (pod.namespace, pod.volume_claims)


class FullNodes:
    """Answers change only at a review, so pending jobs are updated at most once for each."""

    def __init__(self, check: Check) -> None:
        self._check = check
        self._nodes: set[str] = set()
        self._reported: set[str] = set()
        self._answers: dict[Hashable, Mapping[str, Rejection]] = {}

    def __bool__(self) -> bool:
        return bool(self._nodes or self._reported)

    def report(self, nodes: Iterable[str]) -> None:
        self._reported.update(nodes)

    def by_pod(self, pods: Iterable[Pod]) -> dict[str, Mapping[str, Rejection]]:
        return {pod.uid: self.against(pod) for pod in pods if pod.unbound} if self._nodes else {}

    def against(self, pod: Pod) -> Mapping[str, Rejection]:
        """The reason, by Slurm's name for the node."""
        if not self._nodes:
            return {}
        if (shape := _shape(pod)) not in self._answers:
            reasons = ((name, self._check(pod, name)) for name in self._nodes)
            self._answers[shape] = {name: reason for name, reason in reasons if reason}
        return self._answers[shape]

    def review(self, waiting: Iterable[tuple[str, Pod]]) -> list[str]:
        """Takes each waiting pod after its group. Returns the groups that have other nodes now."""
        earlier, self._answers = self._answers, {}
        self._nodes |= self._reported
        self._reported.clear()
        changed = [
            key
            for key, pod in waiting
            if self.against(pod).keys() != earlier.get(_shape(pod), {}).keys()
        ]
        self._nodes = {name for answer in self._answers.values() for name in answer}
        if not self._nodes:
            self._answers.clear()
        return changed
