"""Volcano's minTaskMember: how many pods of each task a gang must start with."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from bridge.formats.names import VOLCANO_TASK
from bridge.model.pod import Pod
from bridge.model.reasons.gangs import TaskIncomplete
from bridge.model.workload import Gang
from bridge.workloads.gangs.common import annotation


def task_of(pod: Pod) -> str:
    return annotation(pod, VOLCANO_TASK) or pod.labels.get(VOLCANO_TASK, "")


def still_needed(gang: Gang, placed: Iterable[Pod]) -> Counter[str]:
    """How many more of each task must start, given the pods that run or have finished."""
    return Counter(dict(gang.tasks)) - Counter(map(task_of, placed))


def short_task(gang: Gang, needed: Counter[str], ready: Iterable[Pod]) -> TaskIncomplete | None:
    missing = needed - Counter(map(task_of, ready))
    short = ((task, least) for task, least in gang.tasks if missing[task])
    return next(
        (TaskIncomplete(gang.name, t, least, least - missing[t]) for t, least in short), None
    )


def needed_first(pods: Sequence[Pod], needed: Mapping[str, int]) -> list[Pod]:
    """The same pods, with the first few of each task that is `needed` moved to the front."""
    left, first, rest = Counter(needed), list[Pod](), list[Pod]()
    for pod in pods:
        (first if left[task_of(pod)] > 0 else rest).append(pod)
        left[task_of(pod)] -= 1
    return first + rest
