"""From a pod to the job that it names."""

from bridge.model.backend import Backend
from bridge.model.job import Job
from bridge.model.pod import Pod
from bridge.workloads.groups import lone_key


def jobs_of(pod: Pod, slurm: Backend) -> list[Job]:
    """One job, or none."""
    if (record := pod.job_ref) is None:
        return []
    return [job for job in slurm.jobs(record.gang or lone_key(pod)) if record.names(job)]
