"""From a pod to the job that it names."""

from collections.abc import Iterable, Iterator

from bridge.model.backend import Backend
from bridge.model.job import Job, UnreadableJob
from bridge.model.pod import Pod
from bridge.workloads.group_key import lone_key


def jobs_of(pod: Pod, backend: Backend) -> list[Job]:
    """One job, or none."""
    if (ref := pod.job_ref) is None:
        return []
    return [job for job in backend.jobs(ref.gang or lone_key(pod)) if ref.refers_to(job)]


def nonce_of(pod: Pod) -> str | None:
    """A pod that has stopped in a pool is no more concern of its job."""
    return pod.job_ref.nonce if pod.job_ref and not (pod.stopped and pod.in_pool) else None


def unreadable_jobs_named_by(pods: Iterable[Pod], backend: Backend) -> Iterator[UnreadableJob]:
    refs = (pod.job_ref for pod in pods if pod.job_ref and not pod.done)
    ids = {ref.job_id for ref in refs if ref.cluster == backend.cluster}
    return filter(None, map(backend.unreadable_job, sorted(ids)))
