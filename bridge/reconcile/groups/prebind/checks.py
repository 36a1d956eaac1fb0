"""Whether a node can take some pods now. That Slurm has granted it is not enough."""

from collections.abc import Sequence

from bridge.model.errors import InvalidRequestError
from bridge.model.job import Job
from bridge.model.pod import Pod
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.placement.member_rules import without_order
from bridge.placement.overcommit import overcommit
from bridge.reconcile.groups.allocation import Occupant
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.workloads.annotations import Options, options_of
from bridge.workloads.request import sharing


def node_rejection(
    snapshot: Snapshot, job: Job, name: str, pods: Sequence[Pod], occupants: Sequence[Occupant]
) -> Rejection | None:
    """Why the pods cannot be bound to this node, beside these other pods of ours."""
    cluster = snapshot.cluster
    if problems := next(filter(None, (pod.claim_problems for pod in pods)), None):
        return rejections.ClaimsUnusable(problems)
    judged = without_order(pods) if job.meta.slots > 1 else pods
    filtered = (cluster.rejection(needs, name) for needs in {pod.needs for pod in judged})
    if reason := min(filter(None, filtered), key=str, default=None):
        return reason
    others = [each.pod for each in occupants]
    return (
        _must_stop_first(snapshot, job, name, pods, occupants)
        or overcommit(pods, others, cluster.info(name), snapshot.storage, in_pool=job.meta.is_pool)
        or _needed_for_recovery(snapshot, job, name)
        or _shared_with_native_jobs(snapshot, job, name, pods)
    )


def _needed_for_recovery(snapshot: Snapshot, job: Job, name: str) -> Rejection | None:
    """A job can hold more than its pods take, so it is not enough that all the pods fit."""
    if name not in snapshot.blocking_recovery or snapshot.taking_over:
        return None
    occupants = (each for some in snapshot.occupants.values() for each in some)
    has_started = any(each.pod.refers_to(job) for each in occupants)
    return None if has_started else rejections.NeededForRecovery()


def _must_stop_first(
    snapshot: Snapshot, job: Job, name: str, pods: Sequence[Pod], occupants: Sequence[Occupant]
) -> Rejection | None:
    """Some pods are in the way whatever their size."""
    machine = snapshot.cluster.inventory.machines.get(name)
    # Beside native jobs we cannot count the room, so whatever Slurm has freed must be empty.
    hybrid = machine is not None and not machine.external
    # Slurm may have granted its very devices again, and a deleted pod's claim goes at once.
    devices = any(pod.uses_devices for pod in pods)
    whole_node = job.meta.sharing == "node"
    count = sum(
        not each.pod.refers_to(job)
        for each in occupants
        if whole_node
        or (each.job_ended and each.stops_by and (hybrid or (devices and each.pod.uses_devices)))
    )
    return rejections.StillInUse(count) if count else None


def _shared_with_native_jobs(
    snapshot: Snapshot, job: Job, name: str, pods: Sequence[Pod]
) -> Rejection | None:
    """Exclusions are advisory: a job meant for external nodes can land on a new hybrid one."""
    inventory = snapshot.cluster.inventory
    machine = inventory.machines.get(name)
    if machine is None or job.meta.sharing != "any":
        return None
    if sharing(Options(), snapshot.policy, inventory, [machine]) == "any":
        return None
    try:
        chosen = any(options_of(p).exclusive is not None for p in (*pods, *snapshot.group.pods))
    except InvalidRequestError:
        return None
    return None if chosen else rejections.SharedWithNativeJobs()
