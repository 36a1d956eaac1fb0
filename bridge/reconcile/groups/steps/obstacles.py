"""Adds to a reason for waiting the limit of Slurm's that is in the way, if there is one."""

from dataclasses import replace

from bridge.formats.job_spec import JobSpec
from bridge.model.job import Job
from bridge.model.limit_checks import asks_of, pending_for, refused_for
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.limits import BehindOldReplicas, LimitInUse, Obstacle, OverLimit
from bridge.model.reasons.pools import PoolCannotGrow
from bridge.model.reasons.queued import Queued
from bridge.model.reasons.waiting import RequestRefused
from bridge.reconcile.groups.actions import Action, WantLimits
from bridge.reconcile.groups.snapshot import Snapshot


def _advice(snapshot: Snapshot, obstacle: Obstacle | None) -> str:
    is_freed_by_them = isinstance(obstacle, LimitInUse) and not obstacle.is_budget
    return str(BehindOldReplicas()) if is_freed_by_them and snapshot.has_old_replicas else ""


def _queued(snapshot: Snapshot, reason: Queued, obstacle: Obstacle | None) -> Queued:
    status = replace(
        reason.status,
        limit=str(obstacle or ""),
        never=isinstance(obstacle, OverLimit) and obstacle.is_sure,
        advice=_advice(snapshot, obstacle),
        expected_start=None if isinstance(obstacle, OverLimit) else reason.status.expected_start,
    )
    return Queued(reason.job_id, status)


def _is_judged(reason: WaitReason) -> bool:
    """A hold is the first thing to lift, and no other cluster may be tried meanwhile."""
    if isinstance(reason, Queued):
        return bool(reason.status.reason) and not reason.status.reason.startswith("JobHeld")
    return isinstance(reason, RequestRefused)


def with_obstacle(
    snapshot: Snapshot, reason: WaitReason, spec: JobSpec, job: Job | None = None
) -> tuple[WaitReason, list[Action]]:
    """The reason, and the action that keeps the limits known. `job` is the pods' own, if any."""
    if isinstance(reason, PoolCannotGrow):
        cause, wanted = with_obstacle(snapshot, reason.cause, spec)
        return replace(reason, cause=cause), wanted
    if not _is_judged(reason):
        return reason, []
    user = job.charge.user if job else str(spec.get("user", ""))
    read, wanted = snapshot.limits.get(user), list[Action]([WantLimits(user)])
    if read is None or (limits := read.limits) is None:
        return reason, wanted
    asks = asks_of(spec, snapshot.cluster.inventory.machines if limits.may_enforce else {}, job)
    if isinstance(reason, Queued):
        obstacle = pending_for(limits, asks, reason.status.reason)
        # A pool's job may have been sized for another of its pods.
        is_anothers = job is None and isinstance(obstacle, OverLimit) and obstacle.by_slurm
        reason = _queued(snapshot, reason, None if is_anothers else obstacle)
    elif isinstance(reason, RequestRefused):
        obstacle = refused_for(limits, asks, by_accounting=reason.by_a_limit)
        reason = replace(reason, obstacle=obstacle, advice=_advice(snapshot, obstacle))
    return reason, wanted
