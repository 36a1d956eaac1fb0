"""Before the allocation: ask for a job, and keep a pending one true to its pod."""

from dataclasses import replace

from bridge.model.backoff import backoff
from bridge.model.errors import InvalidRequestError, OutcomeUnknownError, RefusedError
from bridge.model.job import Job, Phase, Placeholder, Request
from bridge.model.pod import Pod, Waiting
from bridge.placement.floor import Floor
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Action, Amend, Notify, Submit, Wait
from bridge.reconcile.groups.binding import obstacle
from bridge.reconcile.groups.observed import Attempt, Observed
from bridge.reconcile.groups.steps import confirm, explain, give_back
from bridge.workloads.annotations import read_options
from bridge.workloads.request import build_request, sharing, understatements

_SHUN_SECONDS = 10
_SEARCH_SECONDS = 3


def _shunned(seen: Observed, floor: Floor, pod: Pod, now: float) -> dict[str, str]:
    """Nodes that we gave back stay out for a moment, and then for as long as they are full."""
    reasons = {
        name: why if now - since < _SHUN_SECONDS else obstacle(seen, floor, pod, name, alone=False)
        for name, (since, why) in seen.memory.shunned.items()
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _wanted(
    seen: Observed, floor: Floor, pod: Pod, now: float, job: Job | None = None
) -> Request | Waiting:
    try:
        options = read_options(pod.annotations)
        request = build_request(pod, options, seen.policy, floor.inventory)
    except InvalidRequestError as error:
        return Waiting(words.INVALID, str(error))
    candidates = floor.candidates(pod.needs, request).without(_shunned(seen, floor, pod, now))
    if len(candidates.machines) < request.min_nodes:
        return Waiting(words.UNSCHEDULABLE, candidates.summary(request))
    mode = sharing(options, seen.policy, floor.inventory, candidates.machines)
    if job and mode == "any" and options.exclusive is None:
        # A hybrid node that drops out for a moment must not cost the job its place in the queue.
        mode = job.claim.sharing
    return replace(request, sharing=mode, excluded=tuple(sorted(candidates.rejected)))


def _look_again(seen: Observed) -> list[Action]:
    return [Wait(_SHUN_SECONDS / 4)] if seen.memory.shunned else []


def _alike(one: Request, other: Request) -> bool:
    return replace(one, excluded=()) == replace(other, excluded=())


def _pause(seen: Observed, attempt: Attempt, request: Request, now: float) -> float:
    """Seconds left before this request may follow the last."""
    if isinstance(attempt.error, OutcomeUnknownError):
        if seen.searched_at < attempt.at + _SEARCH_SECONDS:  # the job may exist
            return 0.5
    elif not _alike(attempt.request, request):
        return 0
    if isinstance(attempt.error, RefusedError):  # each refusal can leave a record in Slurm
        delay = backoff(attempt.count, 10, 300) if attempt.request == request else 1
    else:
        delay = backoff(attempt.count, 1, 120)
    return attempt.at + delay - now


def _setback(attempt: Attempt, ended: Job | None) -> Waiting:
    if isinstance(attempt.error, RefusedError):
        return words.refusal(attempt.request, attempt.error)
    if attempt.error:
        return words.unavailable(attempt.error)
    what = words.ending(ended) if ended else "Its Slurm job went away"
    return Waiting(words.QUEUED, f"{what} before the pod was bound. Another will be requested.")


def request_job(
    seen: Observed, floor: Floor, pod: Pod, ended: Job | None, now: float
) -> list[Action]:
    request = _wanted(seen, floor, pod, now)
    if isinstance(request, Waiting):
        return explain(pod, request) + _look_again(seen)
    attempt = seen.memory.attempt
    if attempt and (seconds := _pause(seen, attempt, request, now)) > 0:
        return [*explain(pod, _setback(attempt, ended)), Wait(seconds)]
    count = attempt.count + 1 if attempt and _alike(attempt.request, request) else 1
    warnings = understatements(pod, read_options(pod.annotations))
    return [
        *(Notify(pod, "AnnotationIgnored", warning) for warning in warnings),
        Submit(request, (pod.member,), count),
    ]


def await_job(seen: Observed, floor: Floor, pod: Pod, job: Job, now: float) -> list[Action]:
    waiting = words.pending(job)
    request = _wanted(seen, floor, pod, now, job) if job.phase is Phase.PENDING else None
    if isinstance(request, Waiting):
        # The job keeps its place: a typing error or a cordon may be mended in a moment.
        waiting = Waiting(request.reason, f"{request.message} Meanwhile, {waiting.message}")
    elif request and request.terms != job.claim.terms:
        if seen.memory.unamendable == job.claim.nonce:
            return give_back(pod, job, "the request has changed in a way that needs a new job")
        return confirm(job, now) or [Amend(job, request)]
    return explain(pod, waiting, Placeholder.of(job, "queued")) + _look_again(seen)
