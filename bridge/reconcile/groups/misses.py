"""Nodes that Slurm granted and Kubernetes had no room on. One group's miss teaches them all."""

from collections.abc import Callable, Hashable, Iterable, Mapping

from bridge.model.pod import Pod

# Why the pod has no room on the node, by Slurm's name, if Slurm does not know that.
Judge = Callable[[Pod, str], str | None]


def _shape(pod: Pod) -> Hashable:
    """Pods of one shape have room on the same nodes."""
    return pod.needs, pod.size, pod.volume_claims and (pod.namespace, pod.volume_claims)


class Misses:
    """Answers change only at a review, so pending jobs are amended at most once for each."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._nodes: set[str] = set()
        self._reported: set[str] = set()
        self._answers: dict[Hashable, Mapping[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._nodes or self._reported)

    def report(self, nodes: Iterable[str]) -> None:
        self._reported.update(nodes)

    def against(self, pod: Pod) -> Mapping[str, str]:
        """The reason, by Slurm's name for the node."""
        if not self._nodes:
            return {}
        if (shape := _shape(pod)) not in self._answers:
            reasons = ((name, self._judge(pod, name)) for name in self._nodes)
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
