"""How many of a gang's pods must start together, and whether they are there."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from bridge.model.job import Job
from bridge.model.pod import Pod
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.waiting import GangIncomplete, GangSizeUnknown, LeavingGang
from bridge.model.workload import Gang
from bridge.reconcile.groups.gangs.tasks import short_task, still_needed
from bridge.reconcile.groups.group import Group
from bridge.workloads.composite import Selection, by_pod_group, select


@dataclass(frozen=True)
class Quorum:
    needed: int | None  # None if that cannot be told
    unmet: WaitReason | None = None  # why they cannot start yet
    tasks: Mapping[str, int] = field(default_factory=dict)  # how many of `needed` each must have


def _done(
    gang: Gang, live: Sequence[Pod], finished: Sequence[Pod], owners: Set[str], *, same_run: bool
) -> int:
    """The slots that need no pod any more. A Job knows its own; elsewhere, count the pods."""
    by_job = {
        pod.controller: pod.workload.gang.done
        for pod in live
        if pod.workload.gang and pod.workload.gang.done is not None
    }
    if gang.finished == "none":
        return sum(by_job.values())
    # Only those of the same owner, so that an earlier run under the same name does not count.
    return sum(by_job.values()) + sum(
        pod.controller not in by_job
        and (same_run or gang.finished == "all" or pod.workload.owner in owners)
        for pod in finished
    )


def _owners(live: Sequence[Pod]) -> set[str]:
    return {pod.workload.owner for pod in live} - {""}


def selection_of(group: Group, ready: Sequence[Pod], *, same_run: bool = False) -> Selection | None:
    """None unless the group is a CompositePodGroup, and each of these pods still declares it."""
    gangs = [pod.workload.gang for pod in ready]
    if not (gangs and all(gang and gang.levels and gang.key == group.key for gang in gangs)):
        return None
    others = [p for p in (*group.pods, *group.late_members) if p.active or p.finished]
    owners, placed = _owners([*ready, *(pod for pod in others if pod.active)]), {}
    for ref, pods in by_pod_group((*ready, *others)).items():
        live, finished = [p for p in pods if not p.finished], [p for p in pods if p.finished]
        if gang := pods[0].workload.gang:
            done = _done(gang, live, finished, owners, same_run=same_run)
            placed[ref] = sum(pod.active for pod in live) + done
    return select(ready, others, placed)


def quorum_of(group: Group, ready: Sequence[Pod], *, same_run: bool = False) -> Quorum:
    """With `same_run`, these pods are known to belong with any that have finished."""
    if not group.is_gang:
        return Quorum(1)
    if selection := selection_of(group, ready, same_run=same_run):
        return Quorum(len(selection.members) or (1 if selection.independent else len(ready) + 1))
    gangs = [gang for pod in ready if (gang := pod.workload.gang) and gang.key == group.key]
    if unsized := next((gang for gang in gangs if gang.size is None), None):
        return Quorum(None, GangSizeUnknown(unsized))
    if not gangs:  # their labels were edited just as the job started
        return Quorum(None, LeavingGang())
    everyone = (*group.pods, *group.late_members)
    running, finished = [p for p in everyone if p.active], [p for p in everyone if p.finished]
    size = max(gang.size or 1 for gang in gangs)
    live = [*ready, *running]
    owners = _owners(live)
    needed = size - len(running) - _done(gangs[0], live, finished, owners, same_run=same_run)
    if gangs[0].tasks:
        counted = (p for p in finished if same_run or p.workload.owner in owners)
        tasks = still_needed(gangs[0], (*running, *counted))
        needed = max(needed, tasks.total())
        if (short := short_task(gangs[0], tasks, ready)) or len(ready) >= needed:
            return Quorum(needed, short, tasks)
    if len(ready) >= needed:
        return Quorum(needed)
    gated = sum(pod.unbound and bool(pod.gates) for pod in group.pods)
    return Quorum(needed, GangIncomplete(gangs[0].name, size, size - needed + len(ready), gated))


def lacks_members(group: Group, job: Job) -> bool:
    """Is the gang, as now declared, larger than what runs or has finished on this job?

    True if that cannot be told. Late members do not count, since they may be more than its size.
    """
    own = [pod for pod in group.pods if pod.refers_to(job)]
    active, finished = [pod for pod in own if pod.active], [pod for pod in own if pod.finished]
    gangs = [gang for pod in active if (gang := pod.workload.gang) and gang.key == group.key]
    in_doubt = any(pod.workload.unread or pod.workload.owner_error for pod in active)
    if in_doubt or not gangs or any(gang.size is None or gang.levels for gang in gangs):
        return True
    done = _done(gangs[0], active, finished, set(), same_run=True)
    return len(active) + done < max(gang.size or 1 for gang in gangs)
