"""The record that a running pod keeps of its job."""

from dataclasses import replace

from bridge.model.job import Job, JobRef
from bridge.model.pod import Pod


def record_of(pod: Pod, job: Job) -> JobRef:
    """As it should be now. An upgrade adds nothing to the record of a running pod."""
    ref, before = JobRef.of(job, "granted", pod.slot), pod.job_ref
    if before is None:
        return ref
    if before.charge is None:
        ref = replace(ref, charge=None, time_limit=None, time_limit_source="")
    if before.timelimit_seen is None and before.time_limit_source == ref.time_limit_source:
        return ref
    source = (
        before.time_limit_source if before.time_limit == ref.time_limit else ref.time_limit_source
    )
    return replace(ref, timelimit_seen=before.timelimit_seen, time_limit_source=source)
