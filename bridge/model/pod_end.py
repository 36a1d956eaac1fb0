"""From a pod's status to its outcome."""

from collections.abc import Sequence

from bridge.model.outcome import COMPLETED, DELETED, Failure, Outcome, PodEnd, outcome_of_job
from bridge.model.pod import Pod


def end_of(pod: Pod, unix_time: float = 0) -> PodEnd:
    """Of a pod that has stopped, or that vanished at `unix_time` with no final status."""
    if pod.finished:
        return PodEnd(pod.name, Outcome(COMPLETED, 0))
    failure = pod.failure or Failure(DELETED, unix_time)
    return PodEnd(pod.name, Outcome(failure.reason, pod.exit_code), (failure.at, pod.version))


def outcome_of_pods(pods: Sequence[Pod]) -> Outcome | None:
    """None until all have stopped."""
    if not all(pod.done for pod in pods):
        return None
    return outcome_of_job([*map(end_of, pods)], len(pods))
