"""Short runs of actions that several stages of a group's life share."""

from collections.abc import Iterable, Sequence

from bridge.model.job import Job, JobRef, Phase
from bridge.model.node import Taint
from bridge.model.pod import Pod, Waiting
from bridge.model.policy import Policy
from bridge.reconcile.groups.actions import (
    Action,
    Notify,
    Publish,
    ReadJob,
    ReadPod,
    Tolerate,
    Wait,
)
from bridge.reconcile.groups.crew import Crew, stage_of
from bridge.reconcile.groups.observed import Observed

_FRESH_SECONDS = 2


def confirm(job: Job, now: float) -> list[Action]:
    """Read the job again, unless that was just done. Comes before whatever is hard to undo."""
    return [ReadJob(job.id, job.meta.nonce)] if now - job.read_at > _FRESH_SECONDS else []


def _publish(pod: Pod, job_ref: JobRef | None, waiting: Waiting) -> list[Action]:
    says_so = (pod.waiting, pod.job_ref) == (waiting, job_ref)
    return [] if says_so else [Publish(pod, job_ref, waiting)]


def explain(pods: Iterable[Pod], waiting: Waiting, job: Job | None = None) -> list[Action]:
    """Say why pods wait, unless they say so already. With `job`, record it as theirs."""
    queued = JobRef.of(job, "queued") if job else None
    return [action for pod in pods for action in _publish(pod, queued or pod.job_ref, waiting)]


def explain_jobless(pods: Iterable[Pod], waiting: Waiting) -> list[Action]:
    """Say why pods wait, and forget their job. Only the intent to give one back must stay."""
    return [
        action
        for pod in pods
        for action in _publish(pod, pod.job_ref if stage_of(pod) == "returned" else None, waiting)
    ]


def mark_returned(pods: Iterable[Pod], job: Job) -> list[Action]:
    """Comes before our cancel: to Slurm that looks like a user's, which deletes the pods."""
    returned = JobRef.of(job, "returned")
    return [Publish(pod, returned, pod.waiting) for pod in pods if pod.job_ref != returned]


def give_back(pods: Sequence[Pod], job: Job, why: str) -> list[Action]:
    message = f"Gave back Slurm job {job.id}: {why}."
    notices = (Notify(pod, "SlurmJobReturned", message, warning=False) for pod in pods)
    return [*mark_returned(pods, job), *notices]


def tolerate(pod: Pod, policy: Policy, taints: Iterable[Taint] = ()) -> list[Action]:
    """Only NoExecute matters: neither a bind nor kubelet looks at NoSchedule."""
    for taint in (policy.taint, *filter(policy.reserves, taints)):
        if taint.effect == "NoExecute" and not pod.needs.tolerates(taint):
            return [Tolerate(pod, taint)]
    return []


def await_departed(seen: Observed, crew: Crew, now: float) -> list[Action]:
    """Nothing, once each of a job's pods that has been deleted is known to have stopped."""
    census = seen.census
    absent = [member for member in crew.job.meta.members if not census.exists(member.uid)]
    if unknown := [member for member in absent if census.gone_by(member.uid) is None]:
        return [ReadPod(member) for member in unknown]
    times = (*(census.gone_by(m.uid) for m in absent), *(each.stops_by for each in crew.departed))
    latest = max(filter(None, times), default=now)
    return [Wait(latest - now)] if latest > now and crew.job.phase is not Phase.PENDING else []
