"""From a snapshot to actions: derive the group's state, and take that state's step. Pure."""

from collections.abc import Iterator

from bridge.model.job import Request
from bridge.model.reasons.events import AnnotationIgnored
from bridge.model.reasons.pools import NotPooled
from bridge.reconcile.groups import autoscaler_toleration
from bridge.reconcile.groups.actions import Action, Notify, at_rest
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.gangs.shrink import shrink
from bridge.reconcile.groups.prebind.devices import free_claims
from bridge.reconcile.groups.shared_actions import reread_if_stale
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.groups.state import State, Subgroup, states_of
from bridge.reconcile.groups.steps import (
    binding,
    blocked,
    pooled,
    queued,
    recovering,
    requesting,
    running,
    stopping,
)
from bridge.workloads.annotations import warnings_of
from bridge.workloads.pools import pool_of


def decide(snapshot: Snapshot, now: float) -> list[Action]:
    """The actions of the first step that changes anything, after the notices of earlier ones."""
    actions: list[Action] = []
    for step in filter(None, _steps(snapshot, now)):
        if tolerations := autoscaler_toleration.tolerate_before(snapshot, step, now):
            return actions + tolerations
        actions += step
        if not at_rest(step):
            break
    return actions


def _steps(snapshot: Snapshot, now: float) -> Iterator[list[Action]]:
    ready, in_doubt = snapshot.group.ready, snapshot.outage or snapshot.unreadable
    if not (in_doubt or any(pod.workload.unread for pod in ready)):
        yield [Notify(pod, AnnotationIgnored(text)) for pod in ready for text in warnings_of(pod)]
        yield [Notify(pod, why) for pod in ready if isinstance(why := pool_of(pod), NotPooled)]
    for subgroup in states_of(snapshot, now):
        yield _step(snapshot, subgroup, now)
    if not in_doubt:
        yield autoscaler_toleration.tolerate_unschedulable(
            snapshot, ((p, p.waiting) for p in ready), now
        )
        # Kubernetes 1.34 frees the claim for extended resources only once the pod is deleted.
        yield free_claims(snapshot, [p for p in snapshot.group.pods if p.stopped and p.device_uses])
        yield shrink(snapshot, now)


def _step(snapshot: Snapshot, subgroup: Subgroup, now: float) -> list[Action]:  # noqa: C901
    match subgroup:
        case Subgroup(State.BLOCKED):
            return blocked.step(snapshot, subgroup, now)
        case Subgroup(State.REQUESTING, pods, request=Request() as request):
            return requesting.step(snapshot, pods, request, now)
        case Subgroup(State.REQUESTING, _, Allocation() as allocation):
            return reread_if_stale(allocation.job, now)
        case Subgroup(State.QUEUED, pods, Allocation() as allocation):
            return queued.step(snapshot, pods, allocation.job, now)
        case Subgroup(State.POOLED, [pod], request=request):
            return pooled.step(snapshot, pod, request, now)
        case Subgroup(State.BINDING, pods, Allocation() as allocation):
            return binding.step(snapshot, pods, allocation, now)
        case Subgroup(State.RUNNING, pods, allocation):
            return running.step(snapshot, pods, allocation, now)
        case Subgroup(State.RECOVERING):
            return recovering.step(snapshot, now)
        case Subgroup(State.STOPPING, pods, Allocation() as allocation, cause):
            return stopping.step(snapshot, pods, allocation, cause, now)
        case Subgroup(State.RELEASED):
            return []
    raise AssertionError(f"no step takes this {subgroup.state.name} subgroup")
