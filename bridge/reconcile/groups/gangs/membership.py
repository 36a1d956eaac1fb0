"""Before a group's start: which of its waiting pods the job is for."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.model.job import Job, Phase
from bridge.model.pod import Pod
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.waiting import GangSizeUnknown, GroupIncomplete
from bridge.reconcile.groups.gangs.quorum import Quorum, quorum_of, selection_of
from bridge.reconcile.groups.gangs.tasks import needed_first
from bridge.reconcile.groups.group import Group
from bridge.workloads import min_resources
from bridge.workloads.composite import Selection, by_pod_group, path_of
from bridge.workloads.gangs.common import MAX_SIZE, with_size
from bridge.workloads.ranks import in_rank_order, position


@dataclass(frozen=True, slots=True, kw_only=True)
class Membership:
    """Either it has `members`, or one of the last four fields says what must happen first."""

    members: Sequence[Pod] = ()  # they start together; in rank order
    extras: Sequence[Pod] = ()  # they get jobs of their own after that
    left_out: Sequence[Pod] = ()  # of a CompositePodGroup, whose own group is not complete
    name: str = ""

    granted_elsewhere: Sequence[Pod] = ()  # cleared to bind on a job that the group has lost
    leaving: Sequence[Pod] = ()  # the gang needs no quorum any more, so each goes alone
    rejoining: Sequence[Pod] = ()  # late members that the gang needs after all
    unmet: WaitReason | None = None


def _chosen(
    group: Group, ready: Sequence[Pod], count: int, job: Job | None, quorum: Quorum
) -> Membership:
    """Each task has its minimum. Leaders and low ranks go first, then those that have the job."""
    ranked = in_rank_order(ready)
    if len(ranked) <= count:
        return Membership(members=ranked)
    started = job is not None and job.phase is not Phase.PENDING
    ranked.sort(key=lambda p: (() if started else position(p), not (job and p.refers_to(job))))
    ranked = needed_first(ranked, quorum.tasks) if quorum.tasks else ranked
    members = in_rank_order(ranked[:count])
    return Membership(members=members, extras=ranked[count:], name=group.name_of(ready))


def _of_composite(group: Group, selection: Selection, job: Job | None) -> Membership:
    """Every group that is complete starts, until the job does. Then its pods are settled."""
    ready, members = group.ready, selection.members
    if job and job.phase is not Phase.PENDING:
        named = {member.uid for member in job.meta.members}
        own = [pod for pod in ready if pod.refers_to(job) or pod.uid in named]
        if (kept := selection_of(group, own)) and len(kept.members) == job.meta.slots:
            members = kept.members
    chosen, independent = {p.uid for p in members}, {p.uid for p in selection.independent}
    if independent and chosen <= independent:
        return Membership(leaving=selection.independent)
    if not members and selection.lacking:
        return Membership(unmet=GroupIncomplete(*selection.lacking))
    if (gang := ready[0].workload.gang) and len(members) > MAX_SIZE:
        too_large = with_size(gang, len(members), f"The {gang.levels[0].ref}")
        return Membership(unmet=GangSizeUnknown(too_large))
    starting = by_pod_group(members).keys()
    rest = by_pod_group(pod for pod in ready if pod.uid not in chosen).items()
    return Membership(
        members=members,
        extras=[pod for ref, pods in rest if ref in starting for pod in pods],
        left_out=[pod for ref, pods in rest if ref not in starting for pod in pods],
        name=group.name_of(ready),
    )


def needing_others(group: Group, pods: Sequence[Pod]) -> list[Pod]:
    """Those of a CompositePodGroup's pods that may not start alone. Of any other gang, none."""
    if (selection := selection_of(group, pods, same_run=True)) is None:
        return []
    independent = {pod.uid for pod in selection.independent}
    return [pod for pod in pods if pod.uid not in independent]


def _needed_after_all(group: Group) -> list[Pod]:
    """The late members, unless the gang that they came late to needs nobody."""
    late = group.can_rejoin
    if late and path_of(late[0]):
        return needing_others(group, late)
    return late if late and (quorum_of(group, late, same_run=True).needed or 0) > 1 else []


def _starts_with_one(ready: Sequence[Pod], quorum: Quorum) -> bool:
    """The others must wait for one pod: that of a task, or one whose job holds room for them."""
    if quorum.needed != 1 or not ready:
        return False
    return bool(quorum.tasks or min_resources.beyond(in_rank_order(ready)[:1]))


def membership_of(group: Group, job: Job | None) -> Membership | None:
    """`job` is the live one that the pods wait on, if any. None if no pod waits."""
    ready, late = group.ready, _needed_after_all(group)
    if not ready and not late:
        return None
    if stale := [p for p in ready if p.stage == "granted" and not (job and p.refers_to(job))]:
        return Membership(granted_elsewhere=stale)
    if selection := selection_of(group, [*ready, *late]):
        return Membership(rejoining=late) if late else _of_composite(group, selection, job)
    quorum = quorum_of(group, [*ready, *late])
    started = (
        job if job and job.phase is Phase.RUNNING and not (quorum.tasks and quorum.unmet) else None
    )
    if started and (quorum.needed or 0) <= started.meta.slots <= len(ready):
        return _chosen(group, ready, started.meta.slots, job, quorum)
    if quorum.needed is None:
        return Membership(unmet=quorum.unmet)
    if group.is_gang and quorum.needed <= 1 and not _starts_with_one(ready, quorum):
        return Membership(leaving=ready) if ready else None
    if late:
        return Membership(rejoining=late)
    if quorum.unmet:
        return Membership(unmet=quorum.unmet)
    return _chosen(group, ready, quorum.needed, job, quorum)
