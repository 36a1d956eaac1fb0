"""Queued: the job is pending. Show Slurm's reason, and keep the job true to its pods."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.model.job import Job, Phase, QueueStatus, Request
from bridge.model.pod import Pod
from bridge.model.reasons import endings
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.claims import SelectorsPending
from bridge.model.reasons.queued import Queued, QueuedButBlocked, Starting, queue_status
from bridge.reconcile.groups import first_choice
from bridge.reconcile.groups.actions import Action, SaveRetries, UpdateJob, Wait
from bridge.reconcile.groups.request import build_request, until_nodes_return
from bridge.reconcile.groups.retries import Since, seconds_since
from bridge.reconcile.groups.shared_actions import reread_if_stale, return_job, set_waiting
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.groups.steps.obstacles import with_obstacle
from bridge.reconcile.groups.steps.requesting import start_afresh
from bridge.workloads.creators import rules_of
from bridge.workloads.tenancy import may_update

_GRACE_SECONDS = 30  # in which a typing error or a taint may be put right


def step(snapshot: Snapshot, members: Sequence[Pod], job: Job, now: float) -> list[Action]:
    if actions := start_afresh(snapshot, members):
        return actions
    cluster, retries = snapshot.cluster, snapshot.retries
    reason, wanted = with_obstacle(snapshot, _slurms_reason(job, members[0]), job.meta.spec, job)
    judged = job.phase is Phase.PENDING and _lists_are_known(snapshot, members)
    request = build_request(snapshot, cluster, members, now, job) if judged else None
    if isinstance(request, WaitReason):
        rules = rules_of(members, snapshot.policy.tenancy)
        if rules.forbids(job.meta.spec, [pod.priority_class for pod in members]):
            return return_job(members, job, endings.NoLongerAllowed())
        reason = QueuedButBlocked(request, reason)
        # The job keeps its place while it lacks only nodes on which Slurm will not start it.
        request = build_request(snapshot, cluster.after_drains, members, now, job)
        if isinstance(request, WaitReason) and isinstance(
            build_request(snapshot, cluster.after_repairs, members, now, job), WaitReason
        ):
            return _keep_briefly(snapshot, members, job, reason, now)
    if retries.unusable_since:
        return [SaveRetries(replace(retries, unusable_since=None))]
    if isinstance(request, Request) and request.spec != job.meta.spec:
        if (seconds := first_choice.seconds_to_keep(retries.attempt, job, request, now)) > 0:
            return [*set_waiting(members, reason, job), Wait(seconds)]
        return _update(snapshot, members, job, request, now)
    return set_waiting(members, reason, job) + until_nodes_return(retries, now) + wanted


def _slurms_reason(job: Job, pod: Pod) -> WaitReason:
    """An update wipes Slurm's reason until its next pass. Meanwhile the one on the pod stands."""
    if job.phase is Phase.STARTING:
        return Starting(job.id)
    shown = queue_status(pod) if pod.refers_to(job) else None
    if shown and shown.reason and not job.reason and shown.partition == job.partition:
        return Queued(job.id, shown)
    status = QueueStatus.of(job)
    if shown and shown.limit and shown.reason == status.reason:  # until the limits have been read
        start = None if shown.never else status.expected_start
        return Queued(job.id, replace(shown, expected_start=start))
    return Queued(job.id, status)


def _lists_are_known(snapshot: Snapshot, members: Sequence[Pod]) -> bool:
    """No job is changed because a list that its request depends on is empty or unreadable."""
    inventory = snapshot.cluster.inventory
    unreadable = snapshot.storage.error or snapshot.devices.error
    if unreadable and any(pod.claim_problems for pod in members):
        return False
    if any(SelectorsPending() in pod.claim_problems for pod in members):
        return False
    return bool(inventory.machines) and inventory.partitions_are_known


def _keep_briefly(
    snapshot: Snapshot, members: Sequence[Pod], job: Job, reason: WaitReason, now: float
) -> list[Action]:
    """The job is of no use as things are, and if it started it would hold its nodes for nothing."""
    retries = snapshot.retries
    if (waited := seconds_since(retries.unusable_since, job, now)) is None:
        return [SaveRetries(replace(retries, unusable_since=Since(job.meta.nonce, now)))]
    if waited >= _GRACE_SECONDS:
        return return_job(members, job, endings.JobUnusable())
    later = [Wait(_GRACE_SECONDS - waited), *until_nodes_return(retries, now)]
    return [*set_waiting(members, reason, job), *later]


def _update(
    snapshot: Snapshot, members: Sequence[Pod], job: Job, request: Request, now: float
) -> list[Action]:
    failed_before = snapshot.retries.update_impossible == job.meta.nonce
    if failed_before or not may_update(job.meta.spec, request.spec):
        return return_job(members, job, endings.UpdateImpossible())
    return reread_if_stale(job, now) or [UpdateJob(job, request)]
