"""The key of a group: the pods that share a job."""

from bridge.formats.keys import pod_key
from bridge.model.pod import Pod


def lone_key(pod: Pod) -> str:
    """The UID parts it from an earlier pod of the same name."""
    return pod_key(pod.namespace, pod.name, pod.uid)


def group_key(pod: Pod, *, alone: bool | None = None) -> str:
    """`alone` is its gang's verdict, if that has given one: latecomers get jobs of their own."""
    record, gang = pod.job_ref, pod.workload.gang
    recorded = (record.gang if record else "") or lone_key(pod)
    # No edit of a label or an owner parts a pod from its allocation.
    if pod.node or (record and record.stage == "granted") or (pod.workload.unread and not gang):
        return recorded
    if alone is None:
        alone = record is not None and not record.gang
    return gang.key if gang and not alone else lone_key(pod)
