"""Binds the pods of one job, as nearly all at once as the API allows."""

import time
from collections.abc import Mapping, Sequence

import structlog

from bridge.k8s.api import ConflictError, KubeError, NotFoundError, RejectedError
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.job import Job
from bridge.observe import metrics
from bridge.reconcile.batch import AT_ONCE, in_parallel
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Berth, Bind
from bridge.reconcile.groups.observed import Setback

log = structlog.get_logger()


def _sample(berths: Sequence[Berth]) -> list[Berth]:
    """A few pods that stand for the rest: one of each node and size first."""
    firsts = {(each.node.name, each.pod.size): each for each in reversed(berths)}
    chosen = {each.pod.uid: each for each in (*reversed(firsts.values()), *berths)}
    return list(chosen.values())[:AT_ONCE]


async def bind(
    writer: Writer, events: Events, action: Bind, earlier: Setback | None
) -> Setback | None:
    """Return what went wrong, if anything. A view that was stale raises instead."""
    job, node_list = action.job, ",".join(action.job.shares)
    # Assumed before the first await, so that no other worker counts on the same room.
    unbound = {each.pod.uid: writer.assume_bound(each.pod, each.node) for each in action.berths}
    errors: dict[str, KubeError] = {}

    async def send(berth: Berth, *, dry_run: bool = False) -> None:
        if errors:
            return
        try:
            await writer.bind(berth.pod, berth.node, berth.rank, node_list, dry_run=dry_run)
        except KubeError as error:
            errors[berth.node.slurm_name] = error
            if not (dry_run or isinstance(error, RejectedError)):
                await writer.refresh(berth.pod)  # it may be bound, and then its room is not free
            return
        if not dry_run:
            del unbound[berth.pod.uid]

    try:
        if len(action.berths) > 1:  # a bind cannot be undone, and admission may refuse the last
            await in_parallel(lambda berth: send(berth, dry_run=True), _sample(action.berths))
        await in_parallel(send, action.berths)
    finally:
        for undo in unbound.values():
            undo()
    for berth in action.berths:
        if berth.pod.uid not in unbound:
            metrics.PODS_BOUND.inc()
            metrics.TIME_TO_BIND.observe(max(0, time.time() - berth.pod.created))
            events.emit(berth.pod, "Scheduled", words.bound(job, berth.node.name), warning=False)
            log.info("bound a pod", pod=berth.pod.name, node=berth.node.name, job=job.id)
    return setback(job, errors, earlier) if errors else None


def setback(job: Job, errors: Mapping[str, KubeError], earlier: Setback | None) -> Setback:
    for error in errors.values():
        if isinstance(error, ConflictError | NotFoundError):
            raise error
    refused = all(isinstance(error, RejectedError) for error in errors.values())
    again = earlier and (earlier.nonce, earlier.refused) == (job.claim.nonce, refused)
    words_by_node = {node: str(error)[:300] for node, error in sorted(errors.items())}
    log.warning("a bind failed", errors=words_by_node)
    count = earlier.count + 1 if earlier and again else 1
    return Setback(job.claim.nonce, time.monotonic(), count, words_by_node, refused)
