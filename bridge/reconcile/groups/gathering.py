"""Before the start: count a gang's members, and choose those that its job is for."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.formats.keys import LONE
from bridge.model.job import Job, Phase
from bridge.model.pod import Pod, Waiting
from bridge.model.text import counted
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Action, Publish, Remember, Reroute, Wait, at_rest
from bridge.reconcile.groups.binding import place
from bridge.reconcile.groups.crew import names, recallable, stage_of
from bridge.reconcile.groups.observed import Observed
from bridge.reconcile.groups.outfitting import free_claims
from bridge.reconcile.groups.quorum import quorum_of
from bridge.reconcile.groups.requesting import await_job, request_job
from bridge.reconcile.groups.steps import explain, explain_jobless, give_back
from bridge.workloads.ranks import in_rank_order, position

_TELLS_A_SECOND = 20


def _team(ready: Sequence[Pod], count: int, job: Job | None) -> list[Pod]:
    """Leaders and low ranks go first; among equals, those that have the job keep it."""
    ranked = in_rank_order(ready)
    if len(ranked) <= count:
        return ranked
    started = job is not None and job.phase is not Phase.PENDING
    ranked.sort(key=lambda pod: (() if started else position(pod), not (job and names(pod, job))))
    return in_rank_order(ranked[:count])


def _slowly(seen: Observed, writes: list[Action], now: float) -> list[Action]:
    """Each new member changes the count. Telling all of each would cost the square of the size."""
    since = seen.memory.untold_since
    if not writes:
        return []
    if since is None:
        return [Remember(replace(seen.memory, untold_since=now))]
    if (left := since + max(1, len(writes) / _TELLS_A_SECOND) - now) > 0:
        return [Wait(left)]
    return [Remember(replace(seen.memory, untold_since=None)), *writes]


def _short(
    seen: Observed, job: Job | None, ready: Sequence[Pod], lack: Waiting, now: float
) -> list[Action]:
    """A pending job holds no node, so it may keep its place while a member is replaced."""
    if job is None:
        return _slowly(seen, explain_jobless(ready, lack), now)
    nonce, since = seen.memory.short or ("", now)
    if job.phase is Phase.PENDING and nonce != job.meta.nonce:
        return [Remember(replace(seen.memory, short=(job.meta.nonce, now)))]
    if job.phase is Phase.PENDING and (left := since + seen.policy.gang_hold - now) > 0:
        return [*_slowly(seen, explain(ready, lack), now), Wait(left)]
    return give_back(ready, job, "the gang is no longer whole")


def _extras(ready: Sequence[Pod], members: Sequence[Pod], name: str) -> list[Action]:
    chosen = {pod.uid for pod in members}
    message = (
        f"The gang {name} starts with {counted(len(members), 'other pod')}. "
        "This one then gets a Slurm job of its own."
    )
    extras = (pod for pod in ready if pod.uid not in chosen)
    return explain_jobless(extras, Waiting(words.SHORT, message))


def _pursue(
    seen: Observed,
    cluster: ClusterSnapshot,
    members: Sequence[Pod],
    name: str,
    job: Job | None,
    now: float,
) -> list[Action]:
    if job is None:
        return request_job(seen, cluster, members, name, now)
    if job.phase is Phase.SUSPENDED:
        return give_back(members, job, f"it {words.fate(job)}")
    if job.phase is Phase.RUNNING:
        return give_back(members, job, "the gang has grown")
    return await_job(seen, cluster, members, name, job, now)


def gather(
    seen: Observed, cluster: ClusterSnapshot, job: Job | None, ready: Sequence[Pod], now: float
) -> list[Action]:
    """`job` is the live one that the pods wait on, if any."""
    waiting = recallable(seen)
    if waiting and (quorum_of(seen, waiting, same_run=True).needed or 0) <= 1:
        waiting = []  # the gang that they came late to needs nobody
    if not ready and not waiting:
        return []
    if lapsed := [p for p in ready if stage_of(p) == "granted" and not (job and names(p, job))]:
        return [Publish(pod, None, pod.waiting) for pod in lapsed]  # it ties them to this group
    quorum = quorum_of(seen, [*ready, *waiting])
    if job and job.phase is Phase.RUNNING and (quorum.needed or 0) <= job.meta.slots <= len(ready):
        members = _team(ready, job.meta.slots, job)
        return _extras(ready, members, quorum.name) or place(seen, cluster, members, job, now)
    if freed := free_claims(seen, ready):
        return freed
    if not seen.key.startswith(LONE) and quorum.needed is not None and quorum.needed <= 1:
        return [Reroute(tuple(ready), alone=True)] if ready else []
    if waiting and quorum.needed is not None:
        return [Reroute(tuple(waiting), alone=False)]
    if quorum.lack:
        return _short(seen, job, ready, quorum.lack, now)
    if seen.memory.short or seen.memory.untold_since:
        return [Remember(replace(seen.memory, short=None, untold_since=None))]
    members = _team(ready, quorum.needed or 1, job)
    actions = _pursue(seen, cluster, members, quorum.name, job, now)
    return [*actions, *_extras(ready, members, quorum.name)] if at_rest(actions) else actions
