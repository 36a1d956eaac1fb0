"""A group's life, as a series of early exits. Pure: it reads `Observed`, and returns actions."""

from collections.abc import Iterator, Sequence

from bridge.formats.keys import LONE
from bridge.model.job import JobRef, Phase
from bridge.model.pod import Pod, Waiting
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Action, Notify, ReadJob, ReadParent, Wait, at_rest
from bridge.reconcile.groups.autoscaling import tolerate_before, tolerate_unschedulable
from bridge.reconcile.groups.crew import Crew, gate, names
from bridge.reconcile.groups.endings import cancelled_in_queue, wind_up
from bridge.reconcile.groups.gathering import gather
from bridge.reconcile.groups.joining import join, takes_members
from bridge.reconcile.groups.observed import Observed
from bridge.reconcile.groups.outfitting import free_claims
from bridge.reconcile.groups.rescue import orphans, rescue, rescuer
from bridge.reconcile.groups.running import bound_by_another, disown, watch_over
from bridge.reconcile.groups.steps import confirm, explain
from bridge.workloads.annotations import warnings_of

_UNREADABLE_SECONDS = 30


def decide(seen: Observed, now: float) -> list[Action]:
    """The actions of the first step that changes anything, after the notices of earlier ones."""
    if why := seen.unreadable:
        notices = (Notify(pod, "UnreadableRecord", why) for pod in seen.pods if pod.unbound)
        return [*notices, Wait(_UNREADABLE_SECONDS)]
    actions: list[Action] = []
    for step in filter(None, _steps(seen, now)):
        if tolerations := tolerate_before(seen, step, now):
            return actions + tolerations
        actions += step
        if not at_rest(step):
            break
    return actions


def _steps(seen: Observed, now: float) -> Iterator[Sequence[Action]]:
    crews = [Crew.of(seen, job) for job in seen.jobs]
    ready = [pod for pod in seen.pods if pod.unbound and not gate(pod)]
    if (cluster := seen.cluster) is None or seen.slurm_trouble:
        yield _gated(seen)
        yield explain(
            [p for p in ready if not _queued(seen, p)], words.unavailable(seen.slurm_trouble)
        )
        if all(pod.done for pod in seen.pods):
            yield from (wind_up(seen, crew, now) for crew in crews)
        return
    yield from (disown(seen, crew, now) for crew in crews)
    yield _unknown_jobs(seen)
    yield rescue(seen, cluster, now)
    yield from (watch_over(seen, crew, now) for crew in crews)
    yield bound_by_another(seen, cluster, crews, now)
    yield from (cancelled_in_queue(cluster, crew) for crew in crews)
    yield _gated(seen)
    yield [ReadParent(ref) for ref in {ref for pod in ready for ref in pod.workload.unread}]
    yield [Notify(pod, "AnnotationIgnored", text) for pod in ready for text in warnings_of(pod)]
    doubt = next((pod.workload.doubt for pod in ready if pod.workload.doubt), None)
    if doubt and not any(job.live for job in seen.jobs):
        yield explain(ready, Waiting(words.UNREAD, doubt))
    else:
        yield from _find_seats(seen, cluster, crews, ready, now)
    yield tolerate_unschedulable(seen, ((pod, pod.waiting) for pod in ready), now)
    # Kubernetes 1.34 frees the claim for extended resources only once the pod is deleted.
    yield free_claims(seen, [pod for pod in seen.pods if pod.stopped and pod.device_uses])


def _find_seats(
    seen: Observed,
    cluster: ClusterSnapshot,
    crews: Sequence[Crew],
    ready: Sequence[Pod],
    now: float,
) -> Iterator[Sequence[Action]]:
    awaited = _awaited(crews, ready)
    host = next(
        (c for c in crews if takes_members(seen, c, ready, has_other=awaited is not None)), None
    )
    if host:
        awaited = None
        yield join(seen, cluster, host, ready, now)
    elif awaited and not awaited.unbound:  # a list may have shown the past
        yield confirm(awaited.job, now)
    needed = (awaited.job if awaited else None, rescuer(seen, orphans(seen)))
    yield from (wind_up(seen, crew, now) for crew in crews if crew.job not in needed)
    if not host:
        yield gather(seen, cluster, awaited.job if awaited else None, ready, now)


def _awaited(crews: Sequence[Crew], ready: Sequence[Pod]) -> Crew | None:
    """The one job that the unbound pods wait on. Any other for them is a duplicate."""
    uids = {pod.uid for pod in ready}
    theirs = [
        crew
        for crew in crews
        if crew.job.live
        and not (crew.started or crew.returned)
        and uids
        & {*(pod.uid for pod in crew.unbound), *(each.uid for each in crew.job.meta.members)}
    ]
    return min(
        theirs,
        key=lambda crew: (-len(crew.unbound), crew.job.phase is not Phase.RUNNING, crew.job.id),
        default=None,
    )


def _gated(seen: Observed) -> list[Action]:
    actions = []
    for pod in seen.pods:
        if pod.unbound and (waiting := gate(pod)):
            actions += explain([pod], waiting)
    return actions


def _record(seen: Observed, pod: Pod) -> JobRef | None:
    """A pod that has just changed groups still names the other's job."""
    own = "" if seen.key.startswith(LONE) else seen.key
    return pod.job_ref if pod.job_ref and pod.job_ref.gang == own else None


def _queued(seen: Observed, pod: Pod) -> bool:
    """The last word on a queued job stays, so that an outage is not a write to every pod."""
    job, record = next((job for job in seen.jobs if names(pod, job)), None), _record(seen, pod)
    return job.live if job else record is not None and record.stage != "returned"


def _unknown_jobs(seen: Observed) -> list[Action]:
    actions: dict[str, Action] = {}
    for pod in seen.pods:
        record = _record(seen, pod)
        if pod.done or record is None or any(record.names(job) for job in seen.jobs):
            continue
        if record.nonce not in seen.memory.lost:
            actions[record.nonce] = ReadJob(record.job_id, record.nonce)
    return list(actions.values())
