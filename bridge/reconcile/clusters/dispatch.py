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
    winners: Set[str] = frozenset()  # the clusters in which a member is bound, or cleared to be
    with_job: Set[str] = frozenset()
    opened_at: Mapping[str, float] = field(default_factory=dict)  # by the last dispatch
    down: Set[str] = frozenset()
    failover: float = 60


@dataclass(frozen=True, slots=True)
class Dispatch:
    opened_at: Mapping[str, float] = field(default_factory=dict)  # by the clusters that are open
    due_at: float | None = None  # when the next one opens, if nothing changes


def _passed_at(
    statuses: Sequence[ClusterStatus], opened_at: float, failover: float
) -> float | None:
    """When the next cluster is tried too. None while no other could do better."""
    if not statuses:
        return opened_at + failover
    if any(each.waiting and each.waiting.outlook is Outlook.STUCK for each in statuses):
        return opened_at
    since = min((each.since for each in statuses if each.since), default=None)
    return since and since + failover


def dispatch(contest: Contest, now: float) -> Dispatch:
    """A cluster that has been opened stays open, so that its job keeps its place in the queue."""
    if contest.winners:  # after a crash there can be two, and then each gives its job back
        return Dispatch(dict.fromkeys(contest.winners if len(contest.winners) == 1 else (), now))
    withdrawn = {each.cluster for each in contest.statuses if each.withdrawn}
    order = [name for name in contest.order if name not in withdrawn] or contest.order[:1]
    opened, due_at, is_its_turn = dict[str, float](), None, True
    for name in order:
        statuses = [each for each in contest.statuses if each.cluster == name]
        has_begun = statuses or name in contest.opened_at or name in contest.with_job
        if has_begun or (is_its_turn and name not in contest.down):
            opened[name] = contest.opened_at.get(name, now)
        if is_its_turn and name not in contest.down:
            at = _passed_at(statuses, opened[name], contest.failover)
            if not (is_its_turn := at is not None and at <= now) and name != order[-1]:
                due_at = at
    return Dispatch(opened or {order[0]: now}, due_at)  # one that is down says so on the pod
