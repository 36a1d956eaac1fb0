"""The states of a group, derived afresh from each snapshot. No state is ever stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from bridge.model.job import Job, Phase, Request
from bridge.model.pod import Pod
from bridge.model.reasons import endings, waiting
from bridge.model.reasons.base import Eviction, Reason
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.gangs.membership import Membership, membership_of
from bridge.reconcile.groups.gangs.replacement import takes_members
from bridge.reconcile.groups.gangs.restart import cause_of_return
from bridge.reconcile.groups.group import gate
from bridge.reconcile.groups.recovery import lost_jobs
from bridge.reconcile.groups.request import build_request
from bridge.reconcile.groups.shared_actions import reread_if_stale
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.workloads.pools import pool_of


class State(Enum):
    BLOCKED = auto()  # gated, invalid, short of members or claims, or no node could take it
    REQUESTING = auto()  # a request is due, or its outcome is not confirmed yet
    QUEUED = auto()  # its job is pending
    POOLED = auto()  # it waits for room in one of its pool's jobs, or is being bound there
    BINDING = auto()  # its job runs, and not all members are bound
    RUNNING = auto()  # it is bound
    RECOVERING = auto()  # its pods name a job that the back end may have lost
    STOPPING = auto()  # its job must end, or has ended; pods may still run
    RELEASED = auto()  # its job has ended, and nothing is held


@dataclass(frozen=True, slots=True)
class Subgroup:
    """Those of a group's pods that are in one state, and what the state's step needs to know."""

    state: State
    pods: Sequence[Pod] = ()
    allocation: Allocation | None = None
    reason: Reason | None = None  # why it is blocked, or must stop
    request: Request | None = None  # the one that is due
    membership: Membership | None = None  # of a gang that cannot start as it is


def states_of(snapshot: Snapshot, now: float) -> Iterator[Subgroup]:
    """The most urgent first.

    A group is usually in one state. It is in several while, for example, a failed member's
    replacement is being bound and the others run, or a duplicate job is being released.
    """
    if snapshot.unreadable:
        yield Subgroup(State.BLOCKED, snapshot.group.unbound, reason=snapshot.unreadable)
        return
    if snapshot.outage:
        yield from _during_outage(snapshot, snapshot.outage)
        return
    if lost_jobs.needs_recovery(snapshot):
        yield Subgroup(State.RECOVERING, snapshot.group.pods)
    yield from _running_or_ended(snapshot)
    yield from _gated(snapshot)
    ready = snapshot.group.ready
    owner_error = next(filter(None, (pod.workload.owner_error for pod in ready)), None)
    if any(pod.workload.unread for pod in ready):
        yield Subgroup(State.BLOCKED, ready, reason=waiting.OwnersUnread())
    elif owner_error and not any(job.live for job in snapshot.jobs):
        yield Subgroup(State.BLOCKED, ready, reason=waiting.OwnerUnreadable(owner_error))
    else:
        yield from _by_job(snapshot, ready, now)


def _running_or_ended(snapshot: Snapshot) -> Iterator[Subgroup]:
    for each in snapshot.allocations:
        if each.active:
            cause = _cause_to_stop(snapshot, each)
            yield Subgroup(State.STOPPING if cause else State.RUNNING, each.active, each, cause)
        elif each.cancelled_in_queue and not _was_replaced(snapshot, each):
            yield Subgroup(State.STOPPING, each.unbound, each)
        elif not each.job.live:
            yield Subgroup(State.RELEASED, (), each)
    pods = snapshot.group.pods
    if bypassed := [pod for pod in pods if pod.node and not pod.stopped and pod.stage != "granted"]:
        yield Subgroup(State.RUNNING, bypassed)  # someone else has bound them


def _was_replaced(snapshot: Snapshot, allocation: Allocation) -> bool:
    """A pod can miss the mark of our own cancel, if the reply to the write before it was lost."""
    uids = {pod.uid for pod in allocation.unbound}
    later = (job for job in snapshot.jobs if job.live and job.id > allocation.job.id)
    return any(member.uid in uids for job in later for member in job.meta.members)


def _by_job(snapshot: Snapshot, ready: Sequence[Pod], now: float) -> Iterator[Subgroup]:
    """The ready pods go with one job at most. Every other job with no running pod must end."""
    awaited = _awaited(snapshot.allocations, ready)
    for each in snapshot.allocations:
        if takes_members(snapshot, each, ready, has_other_job=awaited is not None):
            yield Subgroup(State.BINDING, ready, each)
            yield from _unused(snapshot, None)
            return
    if awaited and not awaited.unbound and reread_if_stale(awaited.job, now):
        yield Subgroup(State.REQUESTING, ready, awaited)  # no pod names it, and lists can be stale
        return
    yield from _unused(snapshot, awaited)
    pooled = awaited is None and _joins_pool(snapshot, ready)
    if pooled and snapshot.pool.job:
        yield Subgroup(State.POOLED, ready)
        return
    job = awaited.job if awaited else None
    if (membership := membership_of(snapshot.group, job)) is None:
        return
    if not membership.members:
        yield Subgroup(State.BLOCKED, ready, awaited, membership=membership)
        return
    if membership.extras:
        reason = waiting.ExtraMember(membership.name, len(membership.members))
        yield Subgroup(State.BLOCKED, membership.extras, reason=reason)
    if membership.left_out:
        reason = waiting.GroupLeftOut(membership.name, len(membership.members))
        yield Subgroup(State.BLOCKED, membership.left_out, reason=reason)
    subgroup = _of_members(snapshot, membership.members, awaited, now)
    yield replace(subgroup, state=State.POOLED) if pooled and subgroup.request else subgroup


def _joins_pool(snapshot: Snapshot, ready: Sequence[Pod]) -> bool:
    if snapshot.group.is_gang or not ready:
        return False
    may_be_adopted = snapshot.taking_over and ready[0].has_schedmd_finalizer
    return isinstance(pool_of(ready[0]), str) and not may_be_adopted


def _of_members(
    snapshot: Snapshot, members: Sequence[Pod], allocation: Allocation | None, now: float
) -> Subgroup:
    """The usual path: these pods are all there, and are to start together."""
    if allocation is None:
        request = build_request(snapshot, snapshot.cluster, members, now)
        if isinstance(request, Request):
            return Subgroup(State.REQUESTING, members, request=request)
        return Subgroup(State.BLOCKED, members, reason=request)
    match allocation.job.phase:
        case Phase.RUNNING:
            return Subgroup(State.BINDING, members, allocation)
        case Phase.SUSPENDED:
            cause = endings.JobStopped(allocation.job.state)
            return Subgroup(State.STOPPING, members, allocation, cause)
        case _:
            return Subgroup(State.QUEUED, members, allocation)


def _awaited(allocations: Sequence[Allocation], ready: Sequence[Pod]) -> Allocation | None:
    """The one job that the ready pods wait on. Any other for them is a duplicate."""
    uids = {pod.uid for pod in ready}
    # A pod names one job. To return a second would erase the mark on the first, and so on for ever.
    returning = any(each.returned and each.job.live for each in allocations)
    theirs = [
        each
        for each in allocations
        if each.job.live and not (each.started or each.returned)
        if each.unbound or not (returning and each.lost_a_member)
        if uids & {*(p.uid for p in each.unbound), *(m.uid for m in each.job.meta.members)}
    ]
    return min(
        theirs,
        key=lambda each: (-len(each.unbound), each.job.phase is not Phase.RUNNING, each.job.id),
        default=None,
    )


def _unused(snapshot: Snapshot, awaited: Allocation | None) -> Iterator[Subgroup]:
    for each in snapshot.allocations:
        idle = each.job.live and not each.active and each is not awaited
        kept = each.job.meta.nonce in snapshot.kept_by_pool
        if idle and not kept and each.job != lost_jobs.replacement_job(snapshot):
            yield Subgroup(State.STOPPING, (), each)


def _gated(snapshot: Snapshot) -> Iterator[Subgroup]:
    for pod in snapshot.group.unbound:
        if reason := gate(pod):
            yield Subgroup(State.BLOCKED, [pod], reason=reason)


def _cause_to_stop(snapshot: Snapshot, allocation: Allocation) -> Eviction | None:
    job = allocation.job
    if job.phase not in (Phase.RUNNING, Phase.STARTING):
        return endings.JobEnded(job.id, job.state, job.note)
    if lost_jobs.has_moved(snapshot, allocation):  # it lost a node, or was requeued unseen
        return endings.JobEnded(job.id, "NODE_FAIL") if job.resized else endings.JobMoved(job.id)
    if allocation.returned:  # no part of a gang runs alone
        return cause_of_return(allocation)
    if allocation.ending:  # Slurm frees the nodes the moment the job ends
        return endings.JobEnding(job.id, job.end_time or 0, job.preempted)
    return None


def _during_outage(snapshot: Snapshot, outage: str) -> Iterator[Subgroup]:
    """Pods that have a job stay as they are, so that an outage is not a write to every pod."""
    group = snapshot.group

    def has_job(pod: Pod) -> bool:
        job: Job | None = next(filter(pod.refers_to, snapshot.jobs), None)
        ref = group.job_ref(pod)
        return job.live if job else ref is not None and ref.stage != "returned"

    yield from _gated(snapshot)
    if jobless := [pod for pod in group.ready if not has_job(pod)]:
        yield Subgroup(State.BLOCKED, jobless, reason=waiting.BackendUnavailable(outage))
    if all(pod.done for pod in group.pods):
        yield from _unused(snapshot, None)
