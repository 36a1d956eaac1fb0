"""The key of a group: the pods that share a job."""

from bridge.formats.group_keys import pod_key
from bridge.model.pod import Pod


def lone_key(pod: Pod) -> str:
    """The key of a pod that is in no gang. The UID tells it from an earlier pod of that name."""
    return pod_key(pod.namespace, pod.name, pod.uid)


def group_key(pod: Pod, *, alone: bool | None = None) -> str:
    """`alone` is the gang's decision, if it has made one, that a late member gets its own job."""
    record, gang = pod.job_ref, pod.workload.gang
    if pod.in_pool and (pod.stopped or pod.node is None):
        return lone_key(pod)  # a pool's pods are bound one by one, and thousands may have finished
    recorded = (record.gang if record else "") or lone_key(pod)
    # Once a pod has an allocation, no edit of a label or an owner changes its group.
    if pod.node or (record and record.stage == "granted") or (pod.workload.unread and not gang):
        return recorded
    # Until its PodGroup and the groups above that are read, its gang may be any of them.
    if record and gang and gang.size is None and (pod.workload.unread or pod.workload.owner_error):
        return recorded
    if alone is None:
        alone = record is not None and not record.gang
    return gang.key if gang and not alone else lone_key(pod)
