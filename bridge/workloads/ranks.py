"""The order of a gang's members: a leader first, then by the index that their operator gave."""

from collections.abc import Sequence

from bridge.formats.names import COMPLETION_INDEX_LABEL
from bridge.model.pod import Pod
from bridge.model.text import natural

_LEADERS = {
    "training.kubeflow.org/job-role": ("master", "launcher"),
    "ray.io/node-type": ("head",),
    "ray-node-type": ("head",),  # SkyPilot
    "spark-role": ("driver",),
}
_INDEXES = (  # from the outermost
    "jobset.sigs.k8s.io/job-global-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "kueue.x-k8s.io/pod-group-pod-index",
    COMPLETION_INDEX_LABEL,
    "training.kubeflow.org/replica-index",
    "apps.kubernetes.io/pod-index",
)
# With one of these, each part of the gang counts from 0.
_IN_PARTS = (
    "jobset.sigs.k8s.io/job-global-index",
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-index",
)


def leads(pod: Pod) -> bool:
    return any(pod.labels.get(key) in values for key, values in _LEADERS.items())


def position(pod: Pod) -> tuple[int, ...]:
    """What a pod's labels say of its rank. Its replacement has the same."""
    indexes = (pod.labels.get(key, "") for key in _INDEXES)
    return (
        not leads(pod),
        *(int(text) if text.isascii() and text.isdigit() else -1 for text in indexes),
    )


def has_index(pod: Pod) -> bool:
    return max(position(pod)[1:]) >= 0


def index_of(pod: Pod) -> int | None:
    """None unless it has an index that can number a whole gang."""
    if any(key in pod.labels for key in _IN_PARTS):
        return None
    text = next(filter(None, map(pod.labels.get, _INDEXES)), "")
    return int(text) if text.isascii() and text.isdigit() else None


def in_rank_order(pods: Sequence[Pod]) -> list[Pod]:
    if len(pods) == 1:
        return list(pods)
    return sorted(pods, key=lambda pod: (position(pod), natural(pod.name)))
