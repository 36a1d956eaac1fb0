"""Binding: the job runs. Give each member a slot in it, and bind them all or none."""

from collections.abc import Sequence

from bridge.model.errors import InvalidRequestError
from bridge.model.job import Job, Slot
from bridge.model.pod import Pod
from bridge.model.reasons import endings
from bridge.model.reasons.events import EditTooLate
from bridge.placement.assignment import assign
from bridge.placement.layout import LayoutPlanner
from bridge.placement.local_volumes import Pins, assign_pinned, pins_of
from bridge.placement.member_rules import have_member_rules
from bridge.reconcile.groups.actions import Action, Bind, Notify
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.gangs.replacement import add_members
from bridge.reconcile.groups.prebind.planner import BindPlanner, Slots, may_bind_first
from bridge.reconcile.groups.shared_actions import return_job
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.planning import group_spec_of, node_search
from bridge.workloads.annotations import annotation_hash
from bridge.workloads.ranks import has_index, in_rank_order
from bridge.workloads.roles import roles_of


def step(
    snapshot: Snapshot, members: Sequence[Pod], allocation: Allocation, now: float
) -> list[Action]:
    job = allocation.job
    if allocation.started:
        return add_members(snapshot, members, allocation, now)
    if len(members) != job.meta.slots:
        grew = len(members) > job.meta.slots
        return return_job(members, job, endings.GangGrew() if grew else endings.GangShrank())
    if job.resized:
        return return_job(members, job, endings.JobStopped("NODE_FAIL"))
    if allocation.ending:
        return return_job(members, job, endings.JobAboutToEnd())
    planner = BindPlanner(snapshot, job, now, binds_first=_binds_first(snapshot, members))
    if not (slots := _recorded_slots(members, job) or _new_slots(planner, members)):
        return return_job(members, job, endings.PodsChanged())
    actions = planner.bind_or_return(slots)
    if isinstance(actions[0], Bind) and _was_edited_too_late(snapshot, members, job):
        return [*(Notify(pod, EditTooLate(job.id)) for pod in members), *actions]
    return actions


def _binds_first(snapshot: Snapshot, members: Sequence[Pod]) -> bool:
    """A lone pod makes up in this way for the time that a slow back end has taken."""
    is_late = not snapshot.cluster.inventory.capabilities.allocates_at_once
    return is_late and len(members) == 1 and may_bind_first(snapshot, members[0])


def _recorded_slots(members: Sequence[Pod], job: Job) -> Slots:
    """Once volumes are made for their nodes, the members are no longer alike, and cannot swap."""
    slots = [(pod, pod.slot) for pod in members if pod.refers_to(job) and pod.slot]
    whole = len(slots) == len(members) == len({slot.rank for _, slot in slots})
    return slots if whole and any(pod.volume_claims for pod in members) else []


def _new_slots(planner: BindPlanner, members: Sequence[Pod]) -> Slots:
    if pins := pins_of(members, planner.snapshot.cluster) or _by_member_rules(planner, members):
        assignment = assign_pinned(members, pins, planner.job)
    else:
        assignment = assign(
            roles_of(members), planner.job, lambda node, pods: not planner.rejection(node, pods)
        )
    nodes = {pod.uid: node for node, pods in assignment or () for pod in pods}
    pods = [pod for _, pods in assignment or () for pod in pods]
    ranked = in_rank_order(pods) if pods[1:] and any(map(has_index, pods)) else pods
    return [(pod, Slot(nodes[pod.uid], rank)) for rank, pod in enumerate(ranked)]


def _by_member_rules(planner: BindPlanner, members: Sequence[Pod]) -> Pins | None:
    """None if there are no such rules. If they cannot be met, the checks before a bind say why."""
    if not have_member_rules(members):
        return None
    snapshot, job = planner.snapshot, planner.job
    try:
        spec = group_spec_of(members, "", snapshot.cluster, snapshot.policy)
    except InvalidRequestError:
        return None
    layouts = LayoutPlanner(snapshot.cluster, {}, job.meta.sharing == "node", heterogeneous=False)
    search = node_search(spec, members, layouts, snapshot.policy, snapshot.domains)
    return search.assign([*job.shares], job.meta.components[0].size)


def _was_edited_too_late(snapshot: Snapshot, members: Sequence[Pod], job: Job) -> bool:
    changed = annotation_hash(members) != job.meta.annotation_hash
    return changed or snapshot.retries.update_too_late == job.meta.nonce
