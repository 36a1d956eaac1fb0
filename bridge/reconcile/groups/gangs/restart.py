"""Restarts a gang whole when it needs a member whose replacement cannot take its place."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bridge.model.errors import InvalidRequestError
from bridge.model.job import JobRef, Slot
from bridge.model.pod import Pod
from bridge.model.reasons.base import Code, Eviction
from bridge.model.reasons.endings import GangNotBound
from bridge.model.reasons.gangs import GangRestarted, RestartDue
from bridge.model.reasons.waiting import OwnerUnreadable
from bridge.model.workload import KUBEFLOW_JOBS
from bridge.reconcile.groups.actions import Action, ReadOwner, SaveRetries, SetStatus, Wait
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.gangs.free_slots import FreeSlot, SlotMatcher, identity
from bridge.reconcile.groups.gangs.quorum import quorum_of, selection_of
from bridge.reconcile.groups.shared_actions import reread_if_stale, set_waiting_without_job
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.workloads.annotations import options_of
from bridge.workloads.composite import path_of

# Others, such as an Argo Workflow, may take a deleted pod for a failure of the whole.
_REPLACING_KINDS = frozenset(
    {"Job", "ReplicaSet", "ReplicationController", "StatefulSet", "RayCluster", *KUBEFLOW_JOBS}
)


class _Displaced(NamedTuple):
    pod: Pod
    slot: FreeSlot


def _stuck(allocation: Allocation, free: Sequence[FreeSlot]) -> list[FreeSlot]:
    """The slots of members that do not stop, as on a node that is dead."""
    known = {p.slot.rank for p in allocation.active if p.slot} | {each.rank for each in free}
    return [
        FreeSlot(pod.slot.rank, pod.slot.node, pod, in_use=True)
        for pod in allocation.members
        if pod.slot and pod.slot.rank not in known and pod.terminating and not pod.stopped
    ]


def _was_lost(slot: FreeSlot, allocation: Allocation) -> bool:
    """A member that finished, and was deleted later, leaves a free slot too."""
    return not slot.predecessor.finished if slot.predecessor else not allocation.job.resized


def _displaced(pods: Sequence[Pod], slots: Sequence[FreeSlot]) -> list[_Displaced]:
    """A pod that could only have had a slot for want of a better claim is no replacement."""
    known = [(each.predecessor, each) for each in slots if each.predecessor]
    by_name = {pod.name: slot for pod, slot in known}
    by_identity = {(pod.controller, identity(pod)): slot for pod, slot in known}
    unknown = next((each for each in slots if each.predecessor is None), None)
    found = (
        (pod, by_name.get(pod.name) or by_identity.get((pod.controller, identity(pod))) or unknown)
        for pod in pods
    )
    return [_Displaced(pod, slot) for pod, slot in found if slot]


def _is_needed(snapshot: Snapshot, pods: Sequence[Pod], matched: Sequence[Pod]) -> bool:
    """Without `pods`, the gang is below its minimum.

    Those that were `matched` to a slot count towards it, and so do members on jobs of their own.
    """
    if selection := selection_of(snapshot.group, pods, same_run=True):
        return bool(selection.members or selection.short)
    if matched and quorum_of(snapshot.group, matched, same_run=True).unmet is None:
        return False
    return (quorum_of(snapshot.group, pods, same_run=True).needed or 0) > 0


def _shape(pod: Pod) -> object:
    needs = pod.needs
    return pod.size, needs.requests, needs.node_selector, needs.affinity, needs.tolerations


def _could_run(snapshot: Snapshot, displaced: _Displaced, matcher: SlotMatcher) -> bool:
    """A mistake in a new template must not stop the members that have the old one."""
    pod, before = displaced.pod, displaced.slot.predecessor
    if before and _shape(before) == _shape(pod):
        return True
    if before is None and pod.waiting and pod.waiting.reason == Code.UNSCHEDULABLE.value:
        return False  # it was sent alone before the bridge last started, as by an earlier release
    needs = replace(pod.needs, conflicts=frozenset())  # the other members would make way
    demand = matcher.demand(pod)
    return bool(
        demand and snapshot.cluster.candidates(needs, demand.size, demand.partition).machines
    )


def _would_come_back(running: Sequence[Pod], new: Sequence[Pod]) -> bool:
    """Each running member would be created again, and no Job would count too many failures."""
    deleted = Counter(pod.controller for pod in running)
    unknown = (p.workload.gang is None or p.workload.lost_owner for p in running)
    return (
        all(each and each.kind.name in _REPLACING_KINDS for each in deleted)
        and not any(unknown)
        and all(
            gang.retries_left >= deleted[pod.controller]
            for pod in (*running, *new)
            if (gang := pod.workload.gang) and gang.retries_left is not None
        )
    )


def _is_wanted(
    snapshot: Snapshot,
    running: Sequence[Pod],
    displaced: Sequence[_Displaced],
    matcher: SlotMatcher,
) -> bool:
    """If members disagree or one's annotations are invalid, nothing is deleted."""
    pods = [each.pod for each in displaced]
    try:
        stated = {options_of(pod).restart_gang for pod in (*pods, *running)} - {None}
    except InvalidRequestError:
        return False
    if (choice := all(stated) if stated else snapshot.policy.restart_gangs) is not None:
        return choice
    # The other groups of a CompositePodGroup may not need this one.
    if path_of(pods[0]) or not _would_come_back(running, pods):
        return False
    return all(_could_run(snapshot, each, matcher) for each in displaced)


def _no_restart(snapshot: Snapshot) -> list[Action]:
    """A later cause must last for the whole time by itself."""
    retries = snapshot.retries
    return [SaveRetries(replace(retries, displaced_since=None))] if retries.displaced_since else []


def restart_for(
    snapshot: Snapshot,
    allocation: Allocation,
    unmatched: Sequence[Pod],
    *,
    free: Sequence[FreeSlot],
    matcher: SlotMatcher,
    now: float,
) -> list[Action]:
    """`unmatched` are valid pods that got none of the `free` slots from the `matcher`.

    The restart is on record before any pod is deleted: the replacement marks the job as returned.
    """
    # A policy that refuses this pod's bind may well refuse those of the whole gang.
    if not (unmatched := [pod for pod in unmatched if pod.uid not in snapshot.retries.refused]):
        return _no_restart(snapshot)
    lost = [each for each in matcher.left if _was_lost(each, allocation)]
    displaced = _displaced(unmatched, [*lost, *_stuck(allocation, free)])
    pods = [each.pod for each in displaced]
    if not (pods and _is_needed(snapshot, pods, [pod for pod, _ in matcher.slots.values()])):
        return _no_restart(snapshot)
    job, retries, hold = allocation.job, snapshot.retries, snapshot.policy.gang_hold
    running = [pod for pod in snapshot.group.pods if pod.active and pod.refers_to(job)]
    if unread := {ref for pod in running for ref in pod.workload.unread}:
        return [ReadOwner(ref) for ref in unread]
    if error := next(filter(None, (p.workload.owner_error for p in (*running, *pods))), None):
        return [
            *set_waiting_without_job(snapshot.group.ready, OwnerUnreadable(error)),
            Wait(hold + 1),
        ]
    if not _is_wanted(snapshot, running, displaced, matcher):
        return _no_restart(snapshot)
    uid, since = retries.displaced_since or ("", now)
    if (first := next((each for each in displaced if each.pod.uid == uid), None)) is None:
        return [SaveRetries(replace(retries, displaced_since=(pods[0].uid, now)))]
    pod, node = first.pod, first.slot.node or ""
    if (seconds := since + hold - now) > 0:
        reason = RestartDue(job.id, pod.name, node, hold)
        return [*set_waiting_without_job(snapshot.group.ready, reason), Wait(seconds)]
    mark = JobRef.of(job, "returned", Slot(node, first.slot.rank, inherited=True))
    return reread_if_stale(job, now) or [SetStatus(pod, mark, pod.waiting)]


def cause_of_return(allocation: Allocation) -> Eviction:
    """Why the running members of a job that is marked as returned must go."""
    for pod in allocation.unbound:
        if pod.stage == "returned" and pod.slot:
            return GangRestarted(allocation.job.id, pod.name, pod.slot.node)
    return GangNotBound(allocation.job.id)
