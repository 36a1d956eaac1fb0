"""Shows a running pod's time limit on the pod: where it came from, each change, and its end."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bridge.model.job import Job, JobRef
from bridge.model.pod import Pod
from bridge.model.reasons.time_limits import TimeLimitChanged, TimeLimitNear
from bridge.reconcile.groups.actions import Action, Notify, SetStatus, Wait, WantLimits
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.workloads.tenancy import Rules

_SOURCE_SECONDS = 5  # a pod that has ended by then costs no write for the source of its limit
_UNKNOWN_SOURCE = "a change in Slurm, or a rule of the site's"
_CHANGE_SECONDS = 30  # an end that moves by less is not worth an event
# A warning comes a tenth of the limit ahead, within these. An event is kept for an hour.
_LEAST_WARNING, _MOST_WARNING = 300, 3600


def rewrite(records: Iterable[tuple[Pod, JobRef]], *, by_edit: bool = False) -> list[Action]:
    """Writes those that differ, with an event for each pod whose end has moved."""
    changed = [(pod, ref) for pod, ref in records if not pod.has_on_record(ref)]
    moved = (
        Notify(pod, TimeLimitChanged(ref.ends_at, by_edit))
        for pod, ref in changed
        if pod.job_ref and abs((pod.job_ref.ends_at or 0) - (ref.ends_at or 0)) >= _CHANGE_SECONDS
    )
    return [*moved, *(SetStatus(pod, ref, None) for pod, ref in changed)]


def started_at(pod: Pod, job: Job) -> float:
    """The Unix time from which its limit counts."""
    slot = pod.slot
    if slot and slot.end_time and slot.minutes:
        return slot.end_time - slot.minutes * 60
    is_jobs_start = not (job.meta.is_pool or job.meta.recovers)
    return (job.start_time or 0) if is_jobs_start else pod.bound_at or job.start_time or 0


def record_source(snapshot: Snapshot, pods: Sequence[Pod], job: Job) -> list[Action]:
    """Of a limit that the pods did not ask for. Their users may have no way to ask Slurm."""
    if not job.time_limit or "time_limit" in job.meta.spec or job.meta.is_pool:
        return []
    refs = ((pod, pod.job_ref) for pod in pods if pod.job_ref)
    lacking = [
        (pod, ref)
        for pod, ref in refs
        if ref.charge and ref.timelimit_seen is None and not ref.time_limit_source
    ]
    if not lacking:
        return []
    if (left := (job.start_time or 0) + _SOURCE_SECONDS - snapshot.unix_time) > 0:
        return [Wait(left)]
    read = snapshot.limits.get(job.charge.user)
    if read is None or read.limits is None:
        return [WantLimits(job.charge.user)]
    defaults = (read.limits.default_time(job.charge, each) for each in job.partition.split(","))
    sources = (each.source for each in defaults if each and each.value == job.time_limit)
    source = next(sources, _UNKNOWN_SOURCE)
    return rewrite((pod, replace(ref, time_limit_source=source)) for pod, ref in lacking)


def warn_of_end(snapshot: Snapshot, pods: Sequence[Pod], job: Job) -> list[Action]:
    actions: list[Action] = []
    waits = []
    for pod in (each for each in pods if each.job_ref and each.job_ref.ends_at):
        stop_at = min(job.stop_at, (pod.slot and pod.slot.end_time) or job.stop_at)
        span = stop_at - started_at(pod, job)
        ahead = min(max(span / 10, _LEAST_WARNING), _MOST_WARNING, span / 2)
        if (left := stop_at - ahead - snapshot.unix_time) > 0:
            waits.append(left)
        else:
            _, allowed = Rules(snapshot.policy.tenancy, pod.namespace).time_limits()
            actions.append(Notify(pod, TimeLimitNear(int(stop_at), allowed.extend)))
    return [*actions, Wait(min(waits))] if waits else actions
