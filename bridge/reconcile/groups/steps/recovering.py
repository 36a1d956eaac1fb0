"""Recovering: Slurm may have lost the pods' job. Prove that it ended, or win its nodes back."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from bridge.formats.group_keys import UNDONE
from bridge.model.inventory import Machine
from bridge.model.job import Job, JobRef, Phase
from bridge.model.pod import Pod
from bridge.model.pool import least_size
from bridge.model.reasons import endings, events
from bridge.model.reasons.base import Reason
from bridge.reconcile.groups.actions import (
    Action,
    Evict,
    Notify,
    ReadAccounting,
    ReadInventory,
    ReadJob,
    Release,
    SetStatus,
    Submit,
    Wait,
)
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.recovery import lost_jobs
from bridge.reconcile.groups.recovery.request import recovery_request
from bridge.reconcile.groups.retries import AccountingAnswer
from bridge.reconcile.groups.shared_actions import reread_if_stale
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.groups.steps.requesting import back_off

_BREAKER_SECONDS = 5  # for other losses to show, before a pod is deleted for this one
_ACCOUNTING_SECONDS = 20  # of no answer, before we go on without one
_DISPLACED_SECONDS = 15  # for the new job to start, before we look at who has its room
_RETRY_SECONDS = 2


def step(snapshot: Snapshot, now: float) -> list[Action]:
    if allocation := lost_jobs.undone_start(snapshot):
        return reread_if_stale(allocation.job, now) or _mark_as_lost(allocation)
    if unknown := lost_jobs.unknown_jobs(snapshot):
        return [ReadJob(ref.job_id, ref.nonce) for ref in unknown]
    if not (pods := lost_jobs.orphans(snapshot)) or (lost := pods[0].job_ref) is None:
        return []
    answer = snapshot.retries.accounting
    if answer is None or answer.nonce != lost.nonce:
        return [ReadAccounting(lost.job_id, lost.nonce)]
    if actions := _follow_evidence(snapshot, pods, lost, answer, now):
        return actions
    notices = [Notify(pod, events.JobLost(lost.job_id)) for pod in pods]
    if job := lost_jobs.replacement_job(snapshot):
        return [*notices, *_follow_new_job(snapshot, pods, job, answer, now)]
    return [*notices, *_request_new_job(snapshot, pods, lost, now)]


def _mark_as_lost(allocation: Allocation) -> list[Action]:
    """Nobody asked for the pods to stop. With a nonce that no job has, theirs counts as lost."""
    nonce = allocation.job.meta.nonce + UNDONE
    refs = ((pod, pod.job_ref) for pod in allocation.active)
    return [SetStatus(pod, replace(ref, nonce=nonce), None) for pod, ref in refs if ref]


def _follow_evidence(
    snapshot: Snapshot, pods: Sequence[Pod], lost: JobRef, answer: AccountingAnswer, now: float
) -> list[Action]:
    """Nothing, if neither accounting nor the job's time limit shows that it has ended."""
    if answer.failed_at is not None and answer.failed_at < answer.at + _ACCOUNTING_SECONDS:
        left = answer.failed_at + _RETRY_SECONDS - now
        return [Wait(left) if left > 0 else ReadAccounting(lost.job_id, lost.nonce)]
    if (state := answer.state) is None:
        if snapshot.breaker_open or lost.end_time is None or snapshot.unix_time <= lost.end_time:
            return []
        if (left := answer.at + _BREAKER_SECONDS - now) > 0:
            return [Wait(left)]
        state = "TIMEOUT"
    return [Evict(pod, lost.job_id, endings.JobEnded(lost.job_id, state)) for pod in pods]


def _request_new_job(
    snapshot: Snapshot, pods: Sequence[Pod], lost: JobRef, now: float
) -> list[Action]:
    request, attempt = recovery_request(snapshot, pods, lost), snapshot.retries.attempt
    if isinstance(request, Reason):
        event, seconds = events.JobNotRecovered(lost.job_id, request), float(_RETRY_SECONDS)
    elif attempt and (seconds := back_off(snapshot, attempt, request, now)) > 0:
        event = events.JobNotRecovered(lost.job_id, attempt.error or events.LastJobEnded())
    else:
        count = attempt.count + 1 if attempt else 1
        owner = pods[0].workload.owner if lost.gang else ""
        return [Submit(request, tuple(pod.member for pod in pods), count, owner)]
    return [*(Notify(pod, event) for pod in pods), Wait(seconds)]


def _follow_new_job(
    snapshot: Snapshot, pods: Sequence[Pod], job: Job, answer: AccountingAnswer, now: float
) -> list[Action]:
    cluster = snapshot.cluster
    if job.phase is Phase.RUNNING:
        machines = (cluster.machine_at(pod.node) for pod in pods)
        if not all(machine and machine.name in job.shares for machine in machines):
            return [Release(job, "returned")]  # exclusions are advisory
        return reread_if_stale(job, now) or [
            *(SetStatus(pod, JobRef.of(job, "granted", pod.slot), None) for pod in pods),
            *(Notify(pod, events.JobRecovered(job.id)) for pod in pods),
        ]
    overdue = job.phase is Phase.PENDING and now - answer.at > _DISPLACED_SECONDS
    if overdue and {each.uid for each in job.meta.members if each.uid} - {pod.uid for pod in pods}:
        return [Release(job, "returned")]  # it may wait for a node that its members have left
    if not overdue or snapshot.breaker_open or not _is_displaced(snapshot, pods, job):
        return [Wait(_RETRY_SECONDS)]
    if now - snapshot.nodes_read_at > _RETRY_SECONDS:
        return [ReadInventory()]
    return reread_if_stale(job, now) or [Evict(pod, job.id, endings.Displaced()) for pod in pods]


def _is_displaced(snapshot: Snapshot, pods: Sequence[Pod], job: Job) -> bool:
    """By what the pods have on each node, which may be less than an even job asks for."""
    on_node: dict[Machine, list[Pod]] = defaultdict(list)
    for pod in pods:
        if machine := snapshot.cluster.machine_at(pod.node):
            on_node[machine].append(pod)
    for machine, some in on_node.items():
        usage, size = snapshot.usage[machine.name], least_size(some).granted
        is_full = not (usage.native + usage.ours + size).fits(machine.size)
        if usage.native.cpus and (job.meta.sharing == "node" or is_full):
            return True
    return False
