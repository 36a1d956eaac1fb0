"""After a gang's start: finish binding it, give free slots to new pods, and send the rest alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge.model.pod import Pod
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.endings import JobStopped
from bridge.model.reasons.events import PlaceNotTaken
from bridge.model.reasons.rejections import BindRefused
from bridge.model.reasons.waiting import GroupTooLate, JobCannotTakeMembers, PredecessorStopping
from bridge.reconcile.groups.actions import (
    Action,
    Notify,
    Regroup,
    SaveRetries,
    SetStatus,
    Wait,
    at_rest,
)
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.gangs.free_slots import FreeSlot, SlotMatcher, free_slots_of
from bridge.reconcile.groups.gangs.membership import needing_others
from bridge.reconcile.groups.gangs.quorum import quorum_of
from bridge.reconcile.groups.gangs.restart import restart_for
from bridge.reconcile.groups.gangs.spare_room import fill_spare_room
from bridge.reconcile.groups.prebind.planner import BindPlanner, Slots
from bridge.reconcile.groups.shared_actions import (
    await_deleted,
    return_job,
    set_waiting_without_job,
)
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.workloads.annotations import annotation_hash
from bridge.workloads.composite import path_of
from bridge.workloads.ranks import in_rank_order


def _left_unbound(allocation: Allocation) -> Slots:
    """Those that were to be bound with the others, when a fault came between."""
    return [(pod, pod.slot) for pod in allocation.unbound if pod.slot and not pod.slot.inherited]


def _bind_the_rest(planner: BindPlanner, slots: Slots) -> list[Action]:
    job = planner.job
    if job.resized and any(slot.node not in job.shares for _, slot in slots):
        return return_job([pod for pod, _ in slots], job, JobStopped("NODE_FAIL"))
    return planner.bind_or_return(slots)


def takes_members(
    snapshot: Snapshot, allocation: Allocation, ready: Sequence[Pod], *, has_other_job: bool
) -> bool:
    """Once no member runs, only the same workload may have the job, and only all at once."""
    meta = allocation.job.meta
    if not allocation.accepts_members or (meta.slots == 1 and not meta.has_spare_room):
        return False
    if allocation.active or _left_unbound(allocation):
        return bool(ready or allocation.unbound or snapshot.group.can_rejoin)
    return (
        not has_other_job
        and 0 < allocation.free_slots <= len(ready)
        and any(pod.workload.owner == meta.owner != "" for pod in ready)
        and annotation_hash(ready) == meta.annotation_hash
        and (quorum := quorum_of(snapshot.group, ready)).needed is not None
        and quorum.needed <= allocation.free_slots
        and quorum.unmet is None
    )


def _send_alone(pods: Sequence[Pod], allocation: Allocation, *, slot_free: bool) -> list[Action]:
    tied: list[Action] = [SetStatus(p, None, p.waiting) for p in pods if p.stage == "granted"]
    notices = [Notify(pod, PlaceNotTaken(allocation.job.id)) for pod in pods if slot_free]
    return tied or [*notices, Regroup(tuple(pods), alone=True)]


def _held_for(snapshot: Snapshot, allocation: Allocation, now: float) -> float:
    """For how many more seconds a free slot is only for its last member's own replacement."""
    last_exit = allocation.terminations.last_exit
    if last_exit is None or not allocation.active:
        return 0
    return last_exit + snapshot.policy.gang_hold - now


def _may_replace(
    pods: Sequence[Pod], allocation: Allocation, free: Sequence[FreeSlot]
) -> list[Pod]:
    """A PodGroup that the gang started without takes no slots, or it could start in part."""
    before = [each.predecessor for each in free if each.predecessor]
    if len(before) < len(free) or not allocation.active:
        return list(pods)
    started = {pod.pod_group for pod in (*allocation.placed, *before)}
    return [pod for pod in pods if pod.pod_group in started or not path_of(pod)]


def _match(
    planner: BindPlanner, allocation: Allocation, ready: Sequence[Pod], held_for: float
) -> tuple[SlotMatcher, list[FreeSlot]]:
    """Also returns the slots that were free."""
    snapshot, now = planner.snapshot, planner.now
    waiting = (*ready, *snapshot.group.can_rejoin)
    free = free_slots_of(allocation, now) if waiting and allocation.free_slots else []
    new = [pod for pod in waiting if pod.uid not in snapshot.retries.cannot_replace]
    has_room = free or allocation.job.meta.has_spare_room
    new = in_rank_order(_may_replace(new, allocation, free)) if has_room else []
    own, matcher = {pod.uid for pod in ready}, SlotMatcher(planner, allocation, free)
    matcher.match_successors(new)
    matcher.match_unknown_slots([pod for pod in new if pod.uid in own])
    if held_for <= 0:
        matcher.match_any(new)
    fill_spare_room(matcher, allocation, new, now)
    return matcher, free


def add_members(
    snapshot: Snapshot, ready: Sequence[Pod], allocation: Allocation, now: float
) -> list[Action]:
    job, retries, can_rejoin = allocation.job, snapshot.retries, snapshot.group.can_rejoin
    planner = BindPlanner(snapshot, job, now, started=True)
    if slots := _left_unbound(allocation):
        return _bind_the_rest(planner, slots)
    own, held_for = {pod.uid for pod in ready}, _held_for(snapshot, allocation, now)
    matcher, free = _match(planner, allocation, ready, held_for)
    slots = list(matcher.slots.values())
    matched = [pod for pod, _ in slots]
    if not allocation.active and len(slots) < allocation.free_slots:  # the job will be released
        return planner.wait(ready, JobCannotTakeMembers(job.id), 1)
    unmatched = [pod for pod in ready if pod.uid not in matcher.slots]
    valid = [pod for pod in unmatched if allocation.free_slots > 0 and matcher.demand(pod)]
    if restart := restart_for(snapshot, allocation, valid, free=free, matcher=matcher, now=now):
        return restart
    too_late = {pod.uid: pod for pod in needing_others(snapshot.group, unmatched)}
    if leaving := [pod for pod in unmatched if pod.uid not in too_late]:
        return _send_alone(leaving, allocation, slot_free=bool(matcher.left))
    if rejoining := [pod for pod in matched if pod.uid not in own]:
        return [Regroup(tuple(rejoining), alone=False)]
    if (writes := set_waiting_without_job(too_late.values(), GroupTooLate(job.id))) or not slots:
        stopping = await_deleted(allocation, now) if job.meta.has_spare_room else []
        return writes or [*stopping, *([Wait(held_for)] if free and held_for > 0 else [])]
    ranks = {slot.rank for _, slot in slots}
    taken = [each for each in free if each.rank in ranks]
    deleted = await_deleted(allocation, now) if any(each.node is None for each in taken) else []
    if not at_rest(deleted):
        return deleted
    if deleted or any(each.in_use for each in taken):
        return planner.wait(matched, PredecessorStopping(job.id))

    def give_up(rejections: Mapping[str, Rejection]) -> list[Action]:
        failed = {pod.uid for pod, slot in slots if slot.node in rejections}
        uids = failed | (retries.cannot_replace & {pod.uid for pod in can_rejoin})
        by_policy = any(isinstance(each, BindRefused) for each in rejections.values())
        kept = replace(retries, cannot_replace=frozenset(uids), bind_failure=None)
        return [SaveRetries(replace(kept, refused=frozenset(failed if by_policy else ())))]

    return planner.bind(slots, give_up)
