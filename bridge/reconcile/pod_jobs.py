"""From a pod to the job that it names."""

from bridge.model.allocator import Allocator
from bridge.model.job import Job
from bridge.model.pod import Pod
from bridge.workloads.groups import lone_key


def jobs_of(pod: Pod, slurm: Allocator) -> list[Job]:
    """One job, or none."""
    if (record := pod.placeholder) is None:
        return []
    return [job for job in slurm.jobs(record.gang or lone_key(pod)) if record.names(job)]
