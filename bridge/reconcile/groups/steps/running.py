"""Running: the pods have nodes. Keep their record true, and hold them to what Slurm granted."""

from collections import defaultdict
from collections.abc import Sequence

from bridge.model.job import Job, JobRef, Phase
from bridge.model.pod import Pod
from bridge.model.pool import booked_for
from bridge.model.reasons import endings, events
from bridge.model.reasons.pools import OwnLimitReached
from bridge.model.resources import Footprint, Size
from bridge.reconcile.groups.actions import Action, Evict, Notify, SetStatus, Wait, at_rest
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.shared_actions import reread_if_stale, tolerate
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.groups.steps import time_limit
from bridge.reconcile.groups.steps.record import record_of
from bridge.reconcile.groups.steps.time_limit_edits import follow_edits

_BYPASS_SECONDS = 3  # or its controller would make another as fast as we delete them


def step(
    snapshot: Snapshot, pods: Sequence[Pod], allocation: Allocation | None, now: float
) -> list[Action]:
    """With no allocation, someone else has given the pods their nodes."""
    if allocation is None:
        return _bound_by_another(snapshot, pods, now)
    job = allocation.job
    if not at_rest(edits := follow_edits(snapshot, pods, job, now)):
        return edits
    until_the_end = [Wait(job.stop_at - snapshot.unix_time)] if job.end_time else []
    return (
        [action for pod in pods for action in tolerate(pod, snapshot.policy)]
        or time_limit.rewrite((pod, record_of(pod, job)) for pod in pods)
        or [
            *edits,
            *time_limit.record_source(snapshot, pods, job),
            *time_limit.warn_of_end(snapshot, pods, job),
            *_outgrown(snapshot, pods, allocation),
            *_own_limits(snapshot, pods, job),
            *until_the_end,
        ]
    )


def _own_limits(snapshot: Snapshot, pods: Sequence[Pod], job: Job) -> list[Action]:
    """A pool's job outlasts its pods, so Slurm cannot hold each to its time limit."""
    ends = [(pod, pod.slot.end_time) for pod in pods if pod.slot and pod.slot.end_time]
    if over := [(pod, end) for pod, end in ends if end <= snapshot.unix_time]:
        return [Evict(pod, job.id, OwnLimitReached(end)) for pod, end in over]
    return [Wait(min(end for _, end in ends) - snapshot.unix_time)] if ends else []


def _size(snapshot: Snapshot, pods: Sequence[Pod], job: Job) -> Size:
    if job.meta.is_pool:
        return Footprint.total(booked_for(pod, snapshot.policy) for pod in pods).size
    return Size.total(pod.size for pod in pods)


def _outgrown(snapshot: Snapshot, pods: Sequence[Pod], allocation: Allocation) -> list[Action]:
    """A pod can be resized in place, and its job cannot."""
    job, on_node = allocation.job, defaultdict(list)
    if job.meta.is_pool:  # one that has itself grown is being dealt with
        stopping = (pod for pod in allocation.placed if pod.terminating and not pod.stopped)
        pods = [*pods, *(pod for pod in stopping if pod.uid not in snapshot.unallocated_use)]
    for pod in pods if job.meta.sharing != "node" else ():
        on_node[pod.slot.node if pod.slot else next(iter(job.shares), "")].append(pod)
    too_large = [
        pod
        for node, some in on_node.items()
        if node in job.shares and not _size(snapshot, some, job).fits(job.shares[node])
        for pod in some
        if pod.active
    ]
    if grown := [pod for pod in too_large if pod.uid in snapshot.unallocated_use]:
        latest = max(grown, key=lambda pod: snapshot.unallocated_use[pod.uid])
        return [Evict(latest, job.id, endings.Outgrown(job.id))]
    return [Notify(pod, events.LargerThanJob(job.id)) for pod in too_large]


def _bound_by_another(snapshot: Snapshot, pods: Sequence[Pod], now: float) -> list[Action]:
    """A pod is deleted only if we saw it created there. A job that covers it is worth keeping."""
    actions: list[Action] = []
    for pod in pods:
        if job := next((a.job for a in snapshot.allocations if _covers(snapshot, a, pod)), None):
            return reread_if_stale(job, now) or [SetStatus(pod, JobRef.of(job, "granted"), None)]
        actions.append(Notify(pod, events.NoJob()))
        if pod.active and pod.uid in snapshot.unallocated_use:
            left = snapshot.unallocated_use[pod.uid] + _BYPASS_SECONDS - now
            actions.append(Wait(left) if left > 0 else Evict(pod, 0, endings.Bypassed()))
    return actions


def _covers(snapshot: Snapshot, allocation: Allocation, pod: Pod) -> bool:
    job = allocation.job
    nodes = map(snapshot.cluster.kube_node, job.shares)
    usable = job.phase is Phase.RUNNING and job.meta.slots == 1 and not allocation.returned
    return usable and any(node and node.name == pod.node for node in nodes)
