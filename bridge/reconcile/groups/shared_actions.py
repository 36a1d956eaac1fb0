"""Short runs of actions that several steps share. Each is empty once there is nothing to do."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bridge.model.job import Job, JobRef, Phase
from bridge.model.node import Taint
from bridge.model.pod import Pod, Waiting
from bridge.model.policy import Policy
from bridge.model.reasons.base import ReturnCause, WaitReason
from bridge.model.reasons.events import JobReturned
from bridge.model.reasons.queued import Queued
from bridge.reconcile.groups.actions import (
    Action,
    Notify,
    ReadJob,
    ReadPod,
    SetStatus,
    Tolerate,
    Wait,
)
from bridge.reconcile.groups.allocation import Allocation

_FRESH_SECONDS = 2


def reread_if_stale(job: Job, now: float) -> list[Action]:
    """Read the job again, unless that was just done. Comes before whatever is hard to undo."""
    return [ReadJob(job.id, job.meta.nonce)] if now - job.read_at > _FRESH_SECONDS else []


def _set_status(refs: Iterable[tuple[Pod, JobRef | None]], reason: WaitReason) -> list[Action]:
    waiting = Waiting.of(reason)
    return [
        SetStatus(pod, ref, waiting)
        for pod, ref in refs
        if pod.waiting != waiting or not pod.has_on_record(ref)
    ]


def set_waiting(pods: Iterable[Pod], reason: WaitReason, job: Job | None = None) -> list[Action]:
    """Say why pods wait. With `job`, record it as theirs; without, they keep the one they name."""
    if job is None:
        kept = ((pod, pod.job_ref and replace(pod.job_ref, queue=None)) for pod in pods)
        return _set_status(kept, reason)
    queue = reason.status if isinstance(reason, Queued) else None
    ref = replace(JobRef.of(job, "queued"), queue=queue)
    return _set_status(((pod, ref) for pod in pods), reason)


def set_waiting_without_job(pods: Iterable[Pod], reason: WaitReason) -> list[Action]:
    """Say why pods wait, and forget their job. Only the intent to release one must stay."""
    return _set_status(((p, p.job_ref if p.stage == "returned" else None) for p in pods), reason)


def mark_returned(pods: Iterable[Pod], job: Job) -> list[Action]:
    """Comes before our cancel: to Slurm that looks like a user's, which deletes the pods."""
    returned = JobRef.of(job, "returned")
    return [SetStatus(pod, returned, pod.waiting) for pod in pods if pod.job_ref != returned]


def return_job(pods: Sequence[Pod], job: Job, cause: ReturnCause) -> list[Action]:
    """Have a job released though its pods still wait. They then request another."""
    event = JobReturned(job.id, cause)
    return [*mark_returned(pods, job), *(Notify(pod, event) for pod in pods)]


def tolerate(pod: Pod, policy: Policy, taints: Iterable[Taint] = ()) -> list[Action]:
    """Only NoExecute matters: neither a bind nor kubelet looks at NoSchedule."""
    for taint in (policy.taint, *filter(policy.reserves, taints)):
        if taint.effect == "NoExecute" and not pod.needs.tolerates(taint):
            return [Tolerate(pod, taint)]
    return []


def await_deleted(allocation: Allocation, now: float) -> list[Action]:
    """Wait until each of a job's pods that has been deleted is known to have stopped."""
    terminations = allocation.terminations
    if terminations.unseen:
        return [ReadPod(member) for member in terminations.unseen]
    left = (terminations.gone_by or now) - now
    return [Wait(left)] if left > 0 and allocation.job.phase is not Phase.PENDING else []
