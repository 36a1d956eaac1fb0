"""Requesting: the pods have no job. Ask for one, as soon as back-off and the limits allow."""

from collections.abc import Sequence
from dataclasses import replace
from zlib import crc32

from bridge.model.backoff import backoff
from bridge.model.errors import OutcomeUnknownError, RefusalCause, RefusedError
from bridge.model.job import Request
from bridge.model.pod import Pod, Waiting
from bridge.model.reasons import waiting
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.endings import JobEnded
from bridge.model.reasons.events import AnnotationIgnored
from bridge.model.reservation import Reservation, conflicts_of
from bridge.reconcile.groups import first_choice
from bridge.reconcile.groups.actions import (
    Action,
    Notify,
    SaveRetries,
    Submit,
    Wait,
    WaitForJobRecord,
)
from bridge.reconcile.groups.prebind.devices import free_claims
from bridge.reconcile.groups.retries import Attempt
from bridge.reconcile.groups.shared_actions import set_waiting_without_job
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.groups.steps.obstacles import with_obstacle
from bridge.workloads import min_resources
from bridge.workloads.annotations import options_of
from bridge.workloads.request import size_warnings

_SEARCH_SECONDS = 3
_CONFLICT_SECONDS = 3  # for which conflicting pods wait, if a request gets no node sooner
_CONFLICT_POLL_SECONDS = 0.2
_REPLICA_POLL_SECONDS = (0.5, 30)  # the least and the most
_REPLICA_POLL_RATE = 50  # a second, of all of one controller's pods


def step(snapshot: Snapshot, members: Sequence[Pod], request: Request, now: float) -> list[Action]:
    return (
        start_afresh(snapshot, members)
        or _hold_back(snapshot, members, request, now)
        or _submit(snapshot, members, request, now)
    )


def start_afresh(snapshot: Snapshot, members: Sequence[Pod]) -> list[Action]:
    """Pods that are all there keep no devices of an earlier job, and no timer of a short gang."""
    retries = snapshot.retries
    if freed := free_claims(snapshot, members):
        return freed
    if retries.incomplete_since or retries.status_stale_since:
        return [SaveRetries(replace(retries, incomplete_since=None, status_stale_since=None))]
    return []


def _hold_back(
    snapshot: Snapshot, members: Sequence[Pod], request: Request, now: float
) -> list[Action]:
    attempt = snapshot.retries.attempt
    if attempt and (seconds := back_off(snapshot, attempt, request, now)) > 0:
        reason, wanted = with_obstacle(snapshot, _outcome(snapshot, attempt), attempt.request.spec)
        return [*set_waiting_without_job(members, reason), *wanted, Wait(seconds)]
    if snapshot.taking_over and any(pod.has_schedmd_finalizer for pod in members):
        # Our label would replace the one by which its old job is known.
        return [*set_waiting_without_job(members, waiting.TakeOverPending()), Wait(_SEARCH_SECONDS)]
    if snapshot.at_record_limit:
        queue = WaitForJobRecord(members[0].namespace)
        return [*set_waiting_without_job(members, waiting.TooManyJobRecords()), queue]
    if _conflicts_with_reservation(snapshot, members):
        retry = Wait(_CONFLICT_POLL_SECONDS)
        return [*set_waiting_without_job(members, waiting.ConflictingPodFirst()), retry]
    return []


def _submit(
    snapshot: Snapshot, members: Sequence[Pod], request: Request, now: float
) -> list[Action]:
    choice = first_choice.choose(snapshot, members, request)
    if isinstance(choice, WaitReason):
        return _wait_for_replica(snapshot, members[0], choice)
    reservations = [
        Reservation(pod.uid, conflict, now + _CONFLICT_SECONDS)
        for conflict, pod in conflicts_of(members).items()
    ]
    if choice.expected:
        deadline = now + first_choice.EXPECTED_SECONDS
        reservations.append(Reservation(members[0].uid, choice.expected, deadline))
    attempt = snapshot.retries.attempt
    count = attempt.count + 1 if attempt and _alike(attempt.request, request) else 1
    warnings = ((pod, text) for pod in members for text in size_warnings(pod, options_of(pod)))
    table, is_gang = snapshot.policy.gres, snapshot.group.is_gang
    unheld = min_resources.warnings_of(members, request, table) if is_gang else []
    owner = members[0].workload.owner if len(members) > 1 else ""
    return [
        *(Notify(pod, AnnotationIgnored(text)) for pod, text in warnings),
        *(Notify(members[0], AnnotationIgnored(text)) for text in unheld),
        Submit(
            choice.request,
            tuple(pod.member for pod in members),
            count,
            owner,
            tuple(reservations),
            is_first_choice=choice.request != request,
        ),
    ]


def _wait_for_replica(snapshot: Snapshot, pod: Pod, reason: WaitReason) -> list[Action]:
    """Thousands may wait, so one that starts must not cost a write or a decision for each."""
    if not isinstance(reason, waiting.ReplicaPlacedFirst):
        return set_waiting_without_job([pod], reason)
    if pod.waiting == Waiting.of(waiting.ReplicaQueuedFirst()):
        reason = waiting.ReplicaQueuedFirst()
    least, most = _REPLICA_POLL_SECONDS
    siblings = snapshot.forecast.siblings if snapshot.forecast else 0
    share = crc32(pod.uid.encode()) / 2**32  # so that they do not all come back together
    seconds = least + share * min(siblings / _REPLICA_POLL_RATE, most)
    return [*set_waiting_without_job([pod], reason), Wait(seconds, polls=True)]


def _conflicts_with_reservation(snapshot: Snapshot, members: Sequence[Pod]) -> bool:
    """Replicas that may not share a node ask one at a time, or Slurm would pack them together."""
    if not snapshot.reservations:
        return False
    uids, wanted = {pod.uid for pod in members}, conflicts_of(members)
    return any(each.subject in wanted and each.holder not in uids for each in snapshot.reservations)


def back_off(snapshot: Snapshot, attempt: Attempt, request: Request, now: float) -> float:
    """Seconds left before this request may follow the last."""
    if isinstance(attempt.error, OutcomeUnknownError):
        if snapshot.searched_at < attempt.at + _SEARCH_SECONDS:  # the job may exist
            return 0.5
    elif not _alike(attempt.request, request):
        return 0
    if isinstance(attempt.error, RefusedError):  # each refusal can leave a record in Slurm
        if snapshot.submit_offered and attempt.hit_a_limit:
            return 0
        cured = _may_cure(attempt.error, attempt.request, request)
        delay = 1 if cured else backoff(attempt.count, 10, 300)
    else:
        delay = backoff(attempt.count, 1, 120)
    return attempt.at + delay * attempt.jitter - now


def _alike(one: Request, other: Request) -> bool:
    return [replace(each, excluded=()) for each in one.components] == [
        replace(each, excluded=()) for each in other.components
    ]


def _may_cure(error: RefusedError, refused: Request, request: Request) -> bool:
    """The two requests differ in their exclusions at most."""
    pairs = zip(refused.components, request.components, strict=True)
    return error.cause in (RefusalCause.UNKNOWN_NODE, RefusalCause.TOO_FEW_NODES) and any(
        set(before.excluded).difference(after.excluded) for before, after in pairs
    )


def _outcome(snapshot: Snapshot, attempt: Attempt) -> WaitReason:
    if isinstance(attempt.error, RefusedError):
        return waiting.RequestRefused(attempt.request, str(attempt.error), attempt.hit_a_limit)
    if attempt.error:
        return waiting.BackendUnavailable(str(attempt.error))
    ended = max((job for job in snapshot.jobs if not job.live), key=lambda j: j.id, default=None)
    return waiting.JobEndedEarly(JobEnded(ended.id, ended.state, ended.note) if ended else None)
