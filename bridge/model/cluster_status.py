"""A pod that waits in several clusters: what each sees of it, and what its conditions show."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bridge.model.gres import GresTable
from bridge.model.job import JobRef
from bridge.model.pod import ClusterStatus, Pod, Waiting
from bridge.model.reasons.base import Code, Outlook
from bridge.model.text import MAX_MESSAGE, shortened


def statuses_of(pod: Pod) -> dict[str, ClusterStatus]:
    """By cluster. A pod that has won a job, or is from before there were several, has just that."""
    found = {each.cluster: each for each in pod.clusters}
    if (ref := pod.job_ref) and (ref.stage == "granted" or ref.cluster not in found):
        found[ref.cluster] = ClusterStatus(ref.cluster, ref, pod.waiting)
    return found


def seen_from(cluster: str, pod: Pod) -> Pod:
    """With the job and the reason that it has in this cluster, as if there were no other."""
    if pod.job_ref and (pod.job_ref.cluster, pod.stage) == (cluster, "granted"):
        return pod
    status = statuses_of(pod).get(cluster, ClusterStatus(cluster))
    if (status.job_ref, status.waiting) == (pod.job_ref, pod.waiting) and not pod.clusters:
        return pod
    return replace(pod, job_ref=status.job_ref, waiting=status.waiting)


def measured_by(table: GresTable, pod: Pod) -> Pod:
    """For a cluster that has other names for devices."""
    size, gres = table.measure(pod.amounts)
    return pod if (size, gres) == (pod.size, pod.gres) else replace(pod, size=size, gres=gres)


def shown_job(statuses: Iterable[ClusterStatus]) -> JobRef | None:
    """The one that the pod's label and its condition `slurm-bridge/Job` name."""
    refs = (each.job_ref for each in statuses if each.job_ref)
    return min(refs, key=lambda ref: ref.stage == "returned", default=None)


def _rank(status: ClusterStatus, waiting: Waiting) -> tuple[bool, bool, bool]:
    """First one that will run the pod, and among equals one that an autoscaler could help."""
    return status.withdrawn, waiting.outlook is Outlook.STUCK, waiting.reason != Code.UNSCHEDULABLE


def shown_waiting(statuses: Sequence[ClusterStatus]) -> Waiting | None:
    """Each cluster's reason, after its name."""
    found = [(each, each.waiting) for each in statuses if each.waiting]
    if not found:
        return None
    _, main = min(found, key=lambda pair: _rank(*pair))
    if main.outlook is Outlook.NOT_READY and all(waiting == main for _, waiting in found):
        return main
    parts = (f"{each.cluster}: {waiting.message}" for each, waiting in found)
    return Waiting(
        main.reason, " ".join(shortened(p, MAX_MESSAGE // len(found) - 1) for p in parts)
    )
