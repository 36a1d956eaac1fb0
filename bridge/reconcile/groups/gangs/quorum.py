"""How many of a gang's pods must start together, and whether they are there."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.model.pod import Pod
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.waiting import GangIncomplete, GangSizeUnknown, LeavingGang
from bridge.model.workload import Gang
from bridge.reconcile.groups.group import Group


@dataclass(frozen=True)
class Quorum:
    needed: int | None  # None if that cannot be told
    unmet: WaitReason | None = None  # why they cannot start yet


def _done(gang: Gang, live: Sequence[Pod], finished: Sequence[Pod], *, same_run: bool) -> int:
    """The slots that need no pod any more. A Job knows its own; elsewhere, count the pods."""
    by_job = {
        pod.controller: pod.workload.gang.done
        for pod in live
        if pod.workload.gang and pod.workload.gang.done is not None
    }
    if gang.finished == "none":
        return sum(by_job.values())
    # Only those of the same owner, so that an earlier run under the same name does not count.
    owners = {pod.workload.owner for pod in live} - {""}
    return sum(by_job.values()) + sum(
        pod.controller not in by_job
        and (same_run or gang.finished == "all" or pod.workload.owner in owners)
        for pod in finished
    )


def quorum_of(group: Group, ready: Sequence[Pod], *, same_run: bool = False) -> Quorum:
    """With `same_run`, these pods are known to belong with any that have finished."""
    if not group.is_gang:
        return Quorum(1)
    gangs = [gang for pod in ready if (gang := pod.workload.gang) and gang.key == group.key]
    if unsized := next((gang for gang in gangs if gang.size is None), None):
        return Quorum(None, GangSizeUnknown(unsized))
    if not gangs:  # their labels were edited just as the job started
        return Quorum(None, LeavingGang())
    everyone = (*group.pods, *group.late_members)
    running, finished = [p for p in everyone if p.active], [p for p in everyone if p.finished]
    size = max(gang.size or 1 for gang in gangs)
    needed = size - len(running) - _done(gangs[0], [*ready, *running], finished, same_run=same_run)
    if len(ready) >= needed:
        return Quorum(needed)
    gated = sum(pod.unbound and bool(pod.gates) for pod in group.pods)
    return Quorum(needed, GangIncomplete(gangs[0].name, size, size - needed + len(ready), gated))
