"""In which clusters a pod or a gang should have a job now. Pure; times are Unix times."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from bridge.model.pod import ClusterStatus
from bridge.model.reasons.base import Outlook


@dataclass(frozen=True, slots=True, kw_only=True)
class Contest:
    """What is known of the waiting pods of one gang, or of one pod."""

    order: Sequence[str]  # the clusters that they may use
    statuses: Sequence[ClusterStatus] = ()  # of each of them, in each cluster that has given one
    winner: str | None = None  # the cluster in which a member is bound, or cleared to be
    with_job: Set[str] = frozenset()
    opened_at: Mapping[str, float] = field(default_factory=dict)  # by the last dispatch
    down: Set[str] = frozenset()
    failover: float = 60


@dataclass(frozen=True, slots=True)
class Dispatch:
    opened_at: Mapping[str, float] = field(default_factory=dict)  # by the clusters that are open
    due_at: float | None = None  # when the next one opens, if nothing changes


def _has(status: ClusterStatus, outlook: Outlook) -> bool:
    return status.waiting is not None and status.waiting.outlook is outlook


def _passed_at(
    statuses: Sequence[ClusterStatus], opened_at: float, failover: float
) -> float | None:
    """When the next cluster is tried too. None while no other could do better."""
    if not statuses:
        return opened_at + failover
    if any(each.withdrawn or _has(each, Outlook.STUCK) for each in statuses):
        return opened_at
    since = min((each.since for each in statuses if each.since), default=None)
    return since and since + failover


def dispatch(contest: Contest, now: float) -> Dispatch:
    """A cluster that has been opened stays open, so that its job keeps its place in the queue."""
    if contest.winner is not None:
        return Dispatch({contest.winner: now})
    opened, due_at, is_its_turn, order = dict[str, float](), None, True, contest.order
    for name in order:
        statuses = [each for each in contest.statuses if each.cluster == name]
        is_held = any(each.job_ref and _has(each, Outlook.NOT_READY) for each in statuses)
        has_turn = is_its_turn and (is_held or name not in contest.down)
        if has_turn or statuses or name in contest.opened_at or name in contest.with_job:
            opened[name] = contest.opened_at.get(name, now)
        if has_turn:
            at = _passed_at(statuses, opened[name], contest.failover)
            if not (is_its_turn := at is not None and at <= now) and name != order[-1]:
                due_at = at
    return Dispatch(opened or {order[0]: now}, due_at)  # one that is down says so on the pod
