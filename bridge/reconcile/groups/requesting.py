"""Before the allocation: ask for a job, and keep a pending one true to its pods."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.model.backoff import backoff
from bridge.model.errors import OutcomeUnknownError, RefusedError
from bridge.model.job import Job, Phase, Request
from bridge.model.pod import Pod, Waiting
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import (
    Action,
    Amend,
    AwaitRecord,
    Notify,
    Remember,
    Submit,
    Wait,
)
from bridge.reconcile.groups.observed import Attempt, Observed
from bridge.reconcile.groups.refusals import await_lapse
from bridge.reconcile.groups.steps import confirm, explain, explain_jobless, give_back
from bridge.reconcile.groups.wanting import SHUN_SECONDS, doubt_seconds, wanted
from bridge.workloads.annotations import options_of
from bridge.workloads.request import size_warnings
from bridge.workloads.tenancy import Rules, may_amend

_SEARCH_SECONDS = 3
_TURN_SECONDS = 0.2
_GRACE_SECONDS = 30  # in which a typing error or a taint may be put right
_UNKNOWN_NODE = 2018
_TOO_FEW_NODES = (2014, 2015, 2016, 2068)  # Slurm's errors for nodes that do not suit, or are down


def _look_again(seen: Observed, now: float) -> list[Action]:
    sinces = (since for since, _ in seen.memory.shunned.values())
    spans = (SHUN_SECONDS, doubt_seconds(seen.memory))
    ends = (since + span - now for since in sinces for span in spans)
    return [Wait(left) for left in ends if left > 0]


def _alike(one: Request, other: Request) -> bool:
    return [replace(each, excluded=()) for each in one.components] == [
        replace(each, excluded=()) for each in other.components
    ]


def _may_cure(error: RefusedError, refused: Request, request: Request) -> bool:
    """The two requests differ in their exclusions at most."""
    pairs = zip(refused.components, request.components, strict=True)
    return error.code in (_UNKNOWN_NODE, *_TOO_FEW_NODES) and any(
        set(before.excluded).difference(after.excluded) for before, after in pairs
    )


def pause(seen: Observed, attempt: Attempt, request: Request, now: float) -> float:
    """Seconds left before this request may follow the last."""
    if isinstance(attempt.error, OutcomeUnknownError):
        if seen.searched_at < attempt.at + _SEARCH_SECONDS:  # the job may exist
            return 0.5
    elif not _alike(attempt.request, request):
        return 0
    if isinstance(attempt.error, RefusedError):  # each refusal can leave a record in Slurm
        if seen.offered and attempt.hit_a_limit:
            return 0
        cured = _may_cure(attempt.error, attempt.request, request)
        delay = 1 if cured else backoff(attempt.count, 10, 300)
    else:
        delay = backoff(attempt.count, 1, 120)
    return attempt.at + delay * attempt.jitter - now


def _setback(seen: Observed, attempt: Attempt) -> Waiting:
    if isinstance(attempt.error, RefusedError):
        return words.refusal(attempt.request, attempt.error)
    if attempt.error:
        return words.unavailable(attempt.error)
    ended = max((job for job in seen.jobs if not job.live), key=lambda job: job.id, default=None)
    what = words.ending(ended) if ended else "Its Slurm job went away"
    return Waiting(words.QUEUED, f"{what} before the pod was bound. Another will be requested.")


def request_job(
    seen: Observed, cluster: ClusterSnapshot, members: Sequence[Pod], name: str, now: float
) -> list[Action]:
    request = wanted(seen, cluster, members, name, now)
    if isinstance(request, Waiting):
        later = _look_again(seen, now) + await_lapse(seen.memory, members, now)
        return explain_jobless(members, request) + later
    attempt = seen.memory.attempt
    if attempt and (seconds := pause(seen, attempt, request, now)) > 0:
        return [*explain_jobless(members, _setback(seen, attempt)), Wait(seconds)]
    if seen.taking_over and any(pod.has_schedmd_finalizer for pod in members):
        # Our label would replace the one by which its old job is known.
        waiting = Waiting(words.QUEUED, "Its job from the earlier scheduler is being taken over.")
        return explain_jobless(members, waiting)
    if seen.over_cap:
        return [*explain_jobless(members, words.OVER_CAP), AwaitRecord(members[0].namespace)]
    if seen.must_wait(members):
        message = "A pod that it may not share a node with is being placed first."
        return [*explain_jobless(members, Waiting(words.QUEUED, message)), Wait(_TURN_SECONDS)]
    count = attempt.count + 1 if attempt and _alike(attempt.request, request) else 1
    warnings = ((pod, text) for pod in members for text in size_warnings(pod, options_of(pod)))
    owner = members[0].workload.owner if len(members) > 1 else ""
    return [
        *(Notify(pod, "AnnotationIgnored", text) for pod, text in warnings),
        Submit(request, tuple(pod.member for pod in members), count, owner),
    ]


def _keep_for_now(
    seen: Observed, members: Sequence[Pod], job: Job, waiting: Waiting, now: float
) -> list[Action]:
    """The job is of no use as things are, and if it started it would hold its nodes for nothing."""
    nonce, since = seen.memory.impossible or ("", now)
    if nonce != job.meta.nonce:
        return [Remember(replace(seen.memory, impossible=(job.meta.nonce, now)))]
    if (left := since + _GRACE_SECONDS - now) > 0:
        return [*explain(members, waiting, job), Wait(left), *_look_again(seen, now)]
    return give_back(members, job, "its pods could not use it if it started")


def _cannot_judge(seen: Observed, cluster: ClusterSnapshot, members: Sequence[Pod]) -> bool:
    """Whether a list that a request depends on is empty or unreadable."""
    inventory = cluster.inventory
    if not (inventory.machines and inventory.partitions_are_known):
        return True
    hindered = any(pod.hindrance for pod in members)
    return hindered and any(seen.stock.unreadable(devices=each) for each in (False, True))


def await_job(
    seen: Observed,
    cluster: ClusterSnapshot,
    members: Sequence[Pod],
    name: str,
    job: Job,
    now: float,
) -> list[Action]:
    waiting = words.pending(job, members[0].waiting)
    judged = job.phase is Phase.PENDING and not _cannot_judge(seen, cluster, members)
    request = wanted(seen, cluster, members, name, now, job) if judged else None
    if isinstance(request, Waiting):
        rules = Rules(seen.policy.tenancy, members[0].namespace)
        if rules.forbids(job.meta.spec, [pod.priority_class for pod in members]):
            return give_back(members, job, "it has something that the namespace may no longer use")
        waiting = Waiting(request.reason, f"{request.message} Meanwhile, {waiting.message}")
        # The job keeps its place while it lacks only nodes on which Slurm will not start it.
        request = wanted(seen, cluster.undrained, members, name, now, job)
        if isinstance(request, Waiting) and isinstance(
            wanted(seen, cluster.repaired, members, name, now, job), Waiting
        ):
            return _keep_for_now(seen, members, job, waiting, now)
    if seen.memory.impossible:
        return [Remember(replace(seen.memory, impossible=None))]
    if isinstance(request, Request) and request.spec != job.meta.spec:
        amendable = may_amend(job.meta.spec, request.spec)
        if not amendable or seen.memory.unamendable == job.meta.nonce:
            return give_back(members, job, "the request has changed in a way that needs a new job")
        return confirm(job, now) or [Amend(job, request)]
    return explain(members, waiting, job) + _look_again(seen, now)
