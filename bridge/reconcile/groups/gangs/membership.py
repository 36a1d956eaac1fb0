"""Before a group's start: which of its waiting pods the job is for."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.model.job import Job, Phase
from bridge.model.pod import Pod
from bridge.model.reasons.base import WaitReason
from bridge.reconcile.groups.gangs.quorum import quorum_of
from bridge.reconcile.groups.group import Group
from bridge.workloads.ranks import in_rank_order, position


@dataclass(frozen=True, slots=True, kw_only=True)
class Membership:
    """Either it has `members`, or one of the last four fields says what must happen first."""

    members: Sequence[Pod] = ()  # they start together; in rank order
    extras: Sequence[Pod] = ()  # they get jobs of their own after that
    name: str = ""

    granted_elsewhere: Sequence[Pod] = ()  # cleared to bind on a job that the group has lost
    leaving: Sequence[Pod] = ()  # the gang needs no quorum any more, so each goes alone
    rejoining: Sequence[Pod] = ()  # late members that the gang needs after all
    unmet: WaitReason | None = None


def _chosen(group: Group, ready: Sequence[Pod], count: int, job: Job | None) -> Membership:
    """Leaders and low ranks go first; among equals, those that have the job keep it."""
    ranked = in_rank_order(ready)
    if len(ranked) <= count:
        return Membership(members=ranked)
    started = job is not None and job.phase is not Phase.PENDING
    ranked.sort(key=lambda p: (() if started else position(p), not (job and p.refers_to(job))))
    members = in_rank_order(ranked[:count])
    return Membership(members=members, extras=ranked[count:], name=group.name_of(ready))


def membership_of(group: Group, job: Job | None) -> Membership | None:
    """`job` is the live one that the pods wait on, if any. None if no pod waits."""
    ready, late = group.ready, group.can_rejoin
    if late and (quorum_of(group, late, same_run=True).needed or 0) <= 1:
        late = []  # the gang that they came late to needs nobody
    if not ready and not late:
        return None
    if stale := [p for p in ready if p.stage == "granted" and not (job and p.refers_to(job))]:
        return Membership(granted_elsewhere=stale)
    quorum = quorum_of(group, [*ready, *late])
    if job and job.phase is Phase.RUNNING and (quorum.needed or 0) <= job.meta.slots <= len(ready):
        return _chosen(group, ready, job.meta.slots, job)
    if quorum.needed is None:
        return Membership(unmet=quorum.unmet)
    if group.is_gang and quorum.needed <= 1:
        return Membership(leaving=ready) if ready else None
    if late:
        return Membership(rejoining=late)
    if quorum.unmet:
        return Membership(unmet=quorum.unmet)
    return _chosen(group, ready, quorum.needed, job)
