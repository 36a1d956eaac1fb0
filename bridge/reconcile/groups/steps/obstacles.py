"""Adds to a reason for waiting the limit of Slurm's that is in the way, if there is one."""

from dataclasses import replace

from bridge.formats.job_spec import JobSpec
from bridge.model.job import Job
from bridge.model.limit_checks import asks_of, over_limit, pending_for, refused_for
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.limits import BehindOldReplicas, LimitInUse, Obstacle
from bridge.model.reasons.queued import Queued
from bridge.model.reasons.waiting import RequestRefused
from bridge.reconcile.groups.actions import Action, WantLimits
from bridge.reconcile.groups.snapshot import Snapshot


def _advice(snapshot: Snapshot, obstacle: Obstacle) -> str:
    is_freed_by_them = isinstance(obstacle, LimitInUse) and not obstacle.is_budget
    return str(BehindOldReplicas()) if is_freed_by_them and snapshot.has_old_replicas else ""


def with_obstacle(
    snapshot: Snapshot, reason: WaitReason, spec: JobSpec, job: Job | None = None
) -> tuple[WaitReason, list[Action]]:
    """The reason, and the action that keeps the limits known. `job` is the pods' own, if any."""
    # A hold is the first thing to lift, and no other cluster may be tried meanwhile.
    is_judged = isinstance(reason, Queued) and reason.status.reason[:7] not in ("", "JobHeld")
    if not (is_judged or isinstance(reason, RequestRefused)):
        return reason, []
    user = job.charge.user if job else str(spec.get("user", ""))
    read, wanted = snapshot.limits.get(user), list[Action]([WantLimits(user)])
    if read is None or (limits := read.limits) is None:
        return reason, wanted
    asks, obstacle = asks_of(spec, snapshot.cluster.inventory.machines, job), None
    if isinstance(reason, Queued):
        obstacle = pending_for(limits, asks, reason.status.reason)
        status = replace(reason.status, limit="", never=False, advice="")
        if obstacle:
            start = None if obstacle.never else status.expected_start
            status = replace(
                status, limit=str(obstacle), never=obstacle.never, expected_start=start,
                advice=_advice(snapshot, obstacle),
            )  # fmt: skip
        return Queued(reason.job_id, status), wanted
    if isinstance(reason, RequestRefused):
        obstacle = refused_for(limits, asks) if reason.by_a_limit else None
        obstacle = obstacle or over_limit(replace(limits, has_accounting=False), asks)
        if obstacle:
            reason = replace(reason, obstacle=obstacle, advice=_advice(snapshot, obstacle))
    return reason, wanted
