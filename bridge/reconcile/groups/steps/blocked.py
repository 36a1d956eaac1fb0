"""Blocked: the pods can have no job as things are. Say why, and hold nothing for them."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.model.job import Job, Phase
from bridge.model.pod import Pod, Waiting
from bridge.model.reasons import waiting
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.endings import GangLostMember
from bridge.model.reasons.events import UnreadableComment, UnreadableRecord
from bridge.reconcile.groups import bind_refusals
from bridge.reconcile.groups.actions import (
    Action,
    Notify,
    ReadOwner,
    Regroup,
    SaveRetries,
    SetStatus,
    Wait,
)
from bridge.reconcile.groups.gangs.membership import Membership
from bridge.reconcile.groups.prebind.devices import free_claims
from bridge.reconcile.groups.request import until_nodes_return
from bridge.reconcile.groups.retries import Since, seconds_since
from bridge.reconcile.groups.shared_actions import return_job, set_waiting, set_waiting_without_job
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.groups.state import Subgroup
from bridge.reconcile.groups.steps.requesting import start_afresh

_WRITES_A_SECOND = 20
_UNREADABLE_SECONDS = 30


def step(snapshot: Snapshot, subgroup: Subgroup, now: float) -> list[Action]:
    pods, retries = subgroup.pods, snapshot.retries
    if subgroup.membership:
        job = subgroup.allocation.job if subgroup.allocation else None
        return _complete_gang(snapshot, pods, subgroup.membership, job, now)
    match reason := subgroup.reason:
        case UnreadableRecord():
            return _leave_alone(pods, reason)
        case waiting.OwnersUnread():
            return [ReadOwner(ref) for ref in {ref for pod in pods for ref in pod.workload.unread}]
        case (
            waiting.Gated()
            | waiting.OwnerGone()
            | waiting.OwnerUnreadable()
            | waiting.BackendUnavailable()
        ):
            return set_waiting(pods, reason)
        case waiting.ExtraMember():
            return set_waiting_without_job(pods, reason) or free_claims(snapshot, pods)
        case WaitReason():  # no request can be made for them
            return start_afresh(snapshot, pods) or [
                *set_waiting_without_job(pods, reason),
                *until_nodes_return(retries, now),
                *bind_refusals.until_pause_ends(retries, pods, now),
            ]
    raise AssertionError("a blocked subgroup has a reason")


def _leave_alone(pods: Sequence[Pod], reason: UnreadableRecord) -> list[Action]:
    """Say why the pods wait, and keep the record of their job as it is.

    A bridge that can read a pod's condition may be giving it a reason, which we do not replace.
    """
    status = Waiting.of(waiting.RecordUnreadable(reason))
    replaces = isinstance(reason, UnreadableComment)
    stale = (pod for pod in pods if pod.waiting != status and (replaces or not pod.waiting))
    return [
        *(Notify(pod, reason) for pod in pods),
        *(SetStatus(pod, pod.job_ref, status) for pod in stale if not pod.gates),
        Wait(_UNREADABLE_SECONDS),
    ]


def _complete_gang(
    snapshot: Snapshot, ready: Sequence[Pod], membership: Membership, job: Job | None, now: float
) -> list[Action]:
    if membership.granted_elsewhere:  # their old job ties them to this group
        return [SetStatus(pod, None, pod.waiting) for pod in membership.granted_elsewhere]
    if freed := free_claims(snapshot, ready):
        return freed
    if membership.unmet:
        return _await_members(snapshot, ready, membership.unmet, job, now)
    if membership.leaving:
        return [Regroup(tuple(membership.leaving), alone=True)]
    return [Regroup(tuple(membership.rejoining), alone=False)]


def _await_members(
    snapshot: Snapshot, ready: Sequence[Pod], reason: WaitReason, job: Job | None, now: float
) -> list[Action]:
    """A pending job holds no node, so it may keep its place while a member is replaced."""
    retries = snapshot.retries
    if job is None:
        return _throttled(snapshot, set_waiting_without_job(ready, reason), now)
    if job.phase is Phase.PENDING:
        if (waited := seconds_since(retries.incomplete_since, job, now)) is None:
            return [SaveRetries(replace(retries, incomplete_since=Since(job.meta.nonce, now)))]
        if (left := snapshot.policy.gang_hold - waited) > 0:
            return [*_throttled(snapshot, set_waiting(ready, reason), now), Wait(left)]
    return return_job(ready, job, GangLostMember())


def _throttled(snapshot: Snapshot, writes: list[Action], now: float) -> list[Action]:
    """Each new member changes the count. Telling all of each would cost the square of the size."""
    retries = snapshot.retries
    if not writes:
        return []
    if retries.status_stale_since is None:
        return [SaveRetries(replace(retries, status_stale_since=now))]
    if (left := retries.status_stale_since + max(1, len(writes) / _WRITES_A_SECOND) - now) > 0:
        return [Wait(left)]
    return [SaveRetries(replace(retries, status_stale_since=None)), *writes]
