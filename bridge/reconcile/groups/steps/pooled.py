"""Pooled: the pod waits for room in one of its pool's jobs, and is bound there when it has some."""

from dataclasses import replace

from bridge.model.job import Job, Request, Slot
from bridge.model.pod import Pod
from bridge.reconcile.groups.actions import (
    Action,
    JoinPool,
    LeavePool,
    SaveRetries,
    SetStatus,
    StayInPool,
    Wait,
)
from bridge.reconcile.groups.prebind.planner import BindPlanner, Rejections, may_bind_first
from bridge.reconcile.groups.request import until_nodes_return
from bridge.reconcile.groups.shared_actions import set_waiting_without_job
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.groups.steps.obstacles import with_obstacle
from bridge.workloads.annotations import options_of
from bridge.workloads.pools import waiter_of
from bridge.workloads.request import time_limit_of
from bridge.workloads.tenancy import Rules

_RECHECK_SECONDS = 60


def step(snapshot: Snapshot, pod: Pod, request: Request | None, now: float) -> list[Action]:
    """`request` is for the job that the pod would have alone. It has none once it has room."""
    if job := snapshot.pool.job:
        return [StayInPool(), *_bind(snapshot, pod, job, now)]
    return [StayInPool(), *_wait(snapshot, pod, request, now)] if request else []


def _wait(snapshot: Snapshot, pod: Pod, request: Request, now: float) -> list[Action]:
    place, waiter = snapshot.pool, waiter_of(pod, request, snapshot.policy)
    told: list[Action] = []
    if place.reason:  # the pool asks for less and less, down to what this pod needs
        least = replace(
            request, cpus=waiter.booked.size.cpus, memory_mib=waiter.booked.size.memory_mib
        )
        reason, wanted = with_obstacle(snapshot, place.reason, least.spec)
        told = [*set_waiting_without_job([pod], reason), *wanted]
    # Each bind of a replica would wake all the others. The pool wakes the one whose turn it is.
    recheck = [Wait(_RECHECK_SECONDS, polls=True)] if waiter.counts_pods else []
    join = [JoinPool(waiter)] if waiter != place.waiter else []
    return [*until_nodes_return(snapshot.retries, now), *recheck, *join, *told]


def _slot(snapshot: Snapshot, pod: Pod, job: Job) -> Slot:
    if pod.refers_to(job) and pod.slot:
        return pod.slot
    minutes = time_limit_of([pod], options_of(pod), Rules(snapshot.policy.tenancy, pod.namespace))
    end_time = int(snapshot.unix_time) + 1 + minutes * 60 if minutes else None
    return Slot(next(iter(job.shares)), 0, end_time=end_time, minutes=minutes or None)


def _bind(snapshot: Snapshot, pod: Pod, job: Job, now: float) -> list[Action]:
    binds_first = may_bind_first(snapshot, pod)
    planner = BindPlanner(
        snapshot, job, now, started=True, waits_for_fitness=False, binds_first=binds_first
    )

    def give_up(rejected: Rejections) -> list[Action]:
        """The job stays, for other pods. The pool applies the filters itself, and nothing else."""
        hidden = {
            name: why
            for name, why in rejected.items()
            if not snapshot.cluster.rejection(pod.needs, name)
        }
        retries = replace(planner.avoid([pod], hidden).retries, bind_failure=None, volume_wait=None)
        forget = [SetStatus(pod, None, pod.waiting)] if pod.job_ref else []
        return [SaveRetries(retries), LeavePool(), *forget]

    return planner.bind([(pod, _slot(snapshot, pod, job))], give_up)
