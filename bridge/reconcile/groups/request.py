"""Builds a group's request for a job, keeping off the nodes that have just failed it. Pure."""

from collections.abc import Mapping, Sequence

from bridge.model.errors import InvalidRequestError
from bridge.model.job import Job, Request
from bridge.model.pod import Pod
from bridge.model.reasons.base import Rejection, WaitReason
from bridge.model.reasons.rejections import BindRefused
from bridge.model.reasons.waiting import Invalid
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.overcommit import is_full_in_slurm
from bridge.reconcile.groups import bind_refusals
from bridge.reconcile.groups.actions import Action, Wait
from bridge.reconcile.groups.retries import Retries
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.planning import group_spec_of, plan_request

_AVOID_SECONDS = 10
_DISTRUST_SECONDS = (_AVOID_SECONDS, 40, 160, 300)


def _distrust_seconds(retries: Retries) -> float:
    """After a job is released early, before a gang relies again on the jobs for foreign pods."""
    return _DISTRUST_SECONDS[min(max(retries.jobs_returned, 1), len(_DISTRUST_SECONDS)) - 1]


def until_nodes_return(retries: Retries, now: float) -> list[Action]:
    """Decide again whenever a node stops being avoided."""
    spans = (_AVOID_SECONDS, _distrust_seconds(retries))
    ends = (since + span - now for since, _ in retries.avoided.values() for span in spans)
    return [Wait(left) for left in ends if left > 0]


def _still_avoided(
    snapshot: Snapshot, cluster: ClusterSnapshot, pod: Pod, name: str, now: float
) -> Rejection | None:
    """A node that failed a bind stays out for a moment, and then while Slurm misjudges it."""
    since, why = snapshot.retries.avoided[name]
    machine, usage = cluster.inventory.machines.get(name), snapshot.usage[name]
    if now - since < _AVOID_SECONDS:
        known = usage.foreign.cpus and is_full_in_slurm(pod, machine, usage.foreign + usage.ours)
        return None if known else why
    if machine is None or machine.unusable or machine.sleeping:
        return None
    return cluster.rejection(pod.needs, name)


def _avoided(
    snapshot: Snapshot, cluster: ClusterSnapshot, pod: Pod, now: float
) -> Mapping[str, Rejection]:
    own = {
        name: why
        for name in snapshot.retries.avoided
        if (why := _still_avoided(snapshot, cluster, pod, name, now))
    }
    return {**snapshot.full_nodes.get(pod.uid, {}), **own}


def build_request(
    snapshot: Snapshot,
    cluster: ClusterSnapshot,
    members: Sequence[Pod],
    now: float,
    job: Job | None = None,
) -> Request | WaitReason:
    """`cluster` is the snapshot's, or a view of it. `job` is the pending one, if there is one."""
    retries, policy = snapshot.retries, snapshot.policy
    try:
        spec = group_spec_of(members, snapshot.group.name_of(members), cluster, policy)
    except InvalidRequestError as error:
        return Invalid(error)
    if reason := bind_refusals.pause_reason(retries, members):
        return reason
    distrust = _distrust_seconds(retries)
    trusts = all(now >= since + distrust for since, _ in retries.avoided.values())

    def plan(avoided: Mapping[str, Rejection]) -> Request | WaitReason:
        return plan_request(
            spec, members, cluster, snapshot.storage, policy,
            avoided=avoided, job=job, trusts_foreign_jobs=trusts, domains=snapshot.domains,
        )  # fmt: skip

    avoided = _avoided(snapshot, cluster, members[0], now)
    if refusals := bind_refusals.since_last_edit(retries, members):  # other nodes come first
        refused = {name: BindRefused(error) for name, error in refusals.errors.items()}
        if isinstance(request := plan({**refused, **avoided}), Request):
            return request
    return plan(avoided)
