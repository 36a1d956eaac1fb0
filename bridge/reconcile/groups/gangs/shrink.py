"""Which nodes a running gang no longer needs, and when to release them."""

from collections.abc import Set
from dataclasses import replace

from bridge.model.pod import Pod
from bridge.reconcile.groups.actions import Action, ReadOwner, SaveRetries, Shrink, Wait
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.gangs.free_slots import FreeSlot, free_slots_of
from bridge.reconcile.groups.gangs.quorum import lacks_members
from bridge.reconcile.groups.group import Group
from bridge.reconcile.groups.retries import Shrinking
from bridge.reconcile.groups.shared_actions import await_deleted
from bridge.reconcile.groups.snapshot import Snapshot

_GAP_SECONDS = 10  # between two tries, since each shrink adds a record to the accounting
_MARGIN_SECONDS = 5


def shrink(snapshot: Snapshot, now: float) -> list[Action]:
    """A node goes once it has been unneeded for `gangHoldSeconds`."""
    if not (snapshot.policy.shrink_gangs and snapshot.cluster.inventory.capabilities.shrinks):
        return []
    running = (each for each in snapshot.allocations if each.active and each.job.removable)
    if not snapshot.group.is_gang or (allocation := next(running, None)) is None:
        return []
    job, retries = allocation.job, snapshot.retries
    if job.meta.has_spare_room:  # its empty nodes are for members to come
        return []
    state = retries.shrinking_of(job) or Shrinking(job.meta.nonce)
    free = free_slots_of(allocation, now) if allocation.free_slots > 0 else []
    empty = _empty_nodes(snapshot, allocation)
    # The gang's size is in its owners, which nothing else reads once its pods run.
    unread = (ref for pod in snapshot.group.pods if pod.active for ref in pod.workload.unread)
    if free and empty and (refs := set(unread)):
        return [ReadOwner(ref) for ref in refs]
    unneeded = _without_owed(snapshot.group, allocation, empty, free)
    if unneeded != state.unneeded_since.keys():
        since = {node: state.unneeded_since.get(node, now) for node in sorted(unneeded)}
        return [SaveRetries(replace(retries, shrinking=replace(state, unneeded_since=since)))]
    if state.refused or not (removable := unneeded & job.removable):
        return []
    if stopping := await_deleted(allocation, now):
        return stopping
    hold, next_try = _hold(snapshot, allocation, free), state.tried_at + _GAP_SECONDS
    left = {node: max(state.unneeded_since[node] + hold, next_try) - now for node in removable}
    if not (due := frozenset(node for node, seconds in left.items() if seconds <= 0)):
        return [Wait(min(left.values()))]
    return [Shrink(job, due, _to_notify(allocation, due))]


def _empty_nodes(snapshot: Snapshot, allocation: Allocation) -> set[str]:
    """Of a job that some member has left: the nodes on which no pod runs or is stopping."""
    job = allocation.job
    settled = allocation.accepts_members and not allocation.unbound
    if not settled or allocation.partly_marked_lost or len(allocation.active) >= job.meta.slots:
        return set()
    used = {_node_of(snapshot, pod) for pod in allocation.placed if not pod.stopped}
    return job.shares.keys() - used if used.issubset(job.shares) else set()


def _without_owed(
    group: Group, allocation: Allocation, nodes: set[str], free: list[FreeSlot]
) -> set[str]:
    """A finished member's slot is never free, since the next pod gets a job of its own.

    Nor is a slot owed once a member with its rank runs on such a job.
    """
    if not (free and (group.unbound or group.can_rejoin or lacks_members(group, allocation.job))):
        return nodes
    elsewhere = {pod.rank for pod in group.late_members if pod.active} - {None}
    owed = {s.node for s in free if not (s.predecessor and s.predecessor.rank in elsewhere)}
    return set() if None in owed else nodes - owed


def _node_of(snapshot: Snapshot, pod: Pod) -> str | None:
    if pod.slot:
        return pod.slot.node
    machine = snapshot.cluster.machine_at(pod.node)
    return machine.name if machine else None


def _hold(snapshot: Snapshot, allocation: Allocation, free: list[FreeSlot]) -> float:
    """A member that went unseen may still be stopping, and the job's record may not name it."""
    if all(slot.node for slot in free):
        return snapshot.policy.gang_hold
    members = (*allocation.job.meta.members, *(pod.member for pod in allocation.placed))
    grace = max(each.grace for each in members)
    return max(snapshot.policy.gang_hold, grace + _MARGIN_SECONDS)


def _to_notify(allocation: Allocation, nodes: Set[str]) -> tuple[Pod, ...]:
    """The members that ran there, and of those that run on only the first, as there may be many."""
    first = min(allocation.active, key=lambda pod: pod.slot.rank if pod.slot else 0)
    return (first, *(pod for pod in allocation.placed if pod.slot and pod.slot.node in nodes))
