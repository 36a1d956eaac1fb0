"""Stopping: the job must end, or has. Delete its pods, and release it once they have stopped."""

from collections.abc import Sequence

from bridge.model.pod import Pod
from bridge.model.reasons import endings
from bridge.model.reasons.base import Eviction, Reason, ReturnCause
from bridge.model.reasons.events import PodDoesNotStop
from bridge.reconcile.groups.actions import Action, Evict, Notify, ReadInventory, Release, Wait
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.shared_actions import (
    await_deleted,
    mark_returned,
    reread_if_stale,
    return_job,
)
from bridge.reconcile.groups.snapshot import Snapshot


def step(
    snapshot: Snapshot,
    pods: Sequence[Pod],
    allocation: Allocation,
    cause: Reason | None,
    now: float,
) -> list[Action]:
    job = allocation.job
    if isinstance(cause, Eviction):  # the pods run
        evictions: list[Action] = [Evict(pod, job.id, cause) for pod in pods]
        is_our_decision = isinstance(cause, endings.GangNotBound)
        return evictions if is_our_decision else reread_if_stale(job, now) or evictions
    if isinstance(cause, ReturnCause):  # the pods wait, and will ask again
        return return_job(pods, job, cause)
    if allocation.cancelled_in_queue:
        return _follow_cancel(snapshot, allocation)
    return (
        _await_terminating(snapshot, allocation)
        or await_deleted(allocation, now)
        or _hold_for_replacements(snapshot, allocation, now)
        or mark_returned([pod for pod in allocation.unbound if pod.stage != "returned"], job)
        or _release(snapshot, allocation)
    )


def _follow_cancel(snapshot: Snapshot, allocation: Allocation) -> list[Action]:
    """A cancel deletes the pods, unless the job was cancelled because its partition went."""
    job, inventory = allocation.job, snapshot.cluster.inventory
    if snapshot.nodes_read_at < job.read_at:
        return [ReadInventory()]
    if inventory.partitions >= {*job.partition.split(",")}:
        return [
            Evict(pod, job.id, endings.JobEnded(job.id, job.state, job.note))
            for pod in allocation.unbound
        ]
    return mark_returned(allocation.unbound, job)  # or they would go if the partition came back


def _await_terminating(snapshot: Snapshot, allocation: Allocation) -> list[Action]:
    """On a dead node a pod never stops. Its job can go once no other could get the node."""

    def seconds_left(pod: Pod) -> float:
        stop_by = pod.stop_by or snapshot.unix_time + pod.grace
        if (left := stop_by + snapshot.policy.dead_node - snapshot.unix_time) > 0:
            return left
        machine = snapshot.cluster.machine_at(pod.node)
        return 0 if machine and machine.drained else 1

    seconds = max((seconds_left(pod) for pod in allocation.placed if not pod.stopped), default=0)
    return [Wait(seconds)] if seconds else []


def _hold_for_replacements(snapshot: Snapshot, allocation: Allocation, now: float) -> list[Action]:
    """A controller may be about to replace the members that failed or were deleted."""
    last_exit, has_controller = allocation.terminations.last_exit, allocation.job.meta.owner
    if last_exit is None or not (
        allocation.accepts_members and allocation.free_slots and has_controller
    ):
        return []
    others = (each for each in snapshot.allocations if each is not allocation and each.job.live)
    if any(each.unbound or each.active for each in others):  # they have come, and have another job
        return []
    left = last_exit + snapshot.policy.gang_hold - now
    return [Wait(left)] if left > 0 else []


def _release(snapshot: Snapshot, allocation: Allocation) -> list[Action]:
    job = allocation.job
    notices = [Notify(pod, PodDoesNotStop(job.id)) for pod in allocation.placed if not pod.stopped]
    if allocation.returned:
        return [*notices, Release(job, "returned")]
    listed = {member.uid for member in job.meta.members}
    has_live_member = any(pod.uid in listed and not pod.done for pod in snapshot.group.pods)
    is_duplicate = has_live_member and not allocation.started
    if is_duplicate:
        return [*notices, Release(job, "duplicate")]
    return [*notices, Release(job, "finished", allocation.exit_code)]
