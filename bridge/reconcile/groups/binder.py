"""Binds the pods of one job, as nearly all at once as the API allows."""

import time
from collections.abc import Mapping, Sequence

import structlog

from bridge.k8s.api import ConflictError, KubeError, NotFoundError, RejectedError
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.job import Job
from bridge.observe import metrics
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Bind, Binding
from bridge.reconcile.groups.observed import Setback
from bridge.reconcile.parallel import AT_ONCE, in_parallel

log = structlog.get_logger()


def _sample(bindings: Sequence[Binding]) -> list[Binding]:
    """A few pods that stand for the rest: one of each node and size first."""
    firsts = {(each.node.name, each.pod.size): each for each in reversed(bindings)}
    chosen = {each.pod.uid: each for each in (*reversed(firsts.values()), *bindings)}
    return list(chosen.values())[:AT_ONCE]


async def bind(
    writer: Writer, events: Events, action: Bind, earlier: Setback | None
) -> Setback | None:
    """Return what went wrong, if anything. A view that was stale raises instead."""
    job, node_list = action.job, ",".join(action.job.shares)
    # Assumed before the first await, so that no other worker counts on the same room.
    unbound = {each.pod.uid: writer.assume_bound(each.pod, each.node) for each in action.bindings}
    errors: dict[str, KubeError] = {}

    async def send(binding: Binding, *, dry_run: bool = False) -> None:
        if errors:
            return
        try:
            await writer.bind(binding.pod, binding.node, binding.rank, node_list, dry_run=dry_run)
        except KubeError as error:
            errors[binding.node.slurm_name] = error
            if not (dry_run or isinstance(error, RejectedError)):
                await writer.refresh(binding.pod)  # it may be bound, and then its room is not free
            return
        if not dry_run:
            del unbound[binding.pod.uid]

    try:
        if len(action.bindings) > 1:  # a bind cannot be undone, and admission may refuse the last
            await in_parallel(lambda binding: send(binding, dry_run=True), _sample(action.bindings))
        await in_parallel(send, action.bindings)
    finally:
        for undo in unbound.values():
            undo()
    for binding in action.bindings:
        if binding.pod.uid not in unbound:
            metrics.PODS_BOUND.inc()
            metrics.TIME_TO_BIND.observe(max(0, time.time() - binding.pod.created))
            events.emit(
                binding.pod, "Scheduled", words.bound(job, binding.node.name), warning=False
            )
            log.info("bound a pod", pod=binding.pod.name, node=binding.node.name, job=job.id)
    return setback(job, errors, earlier) if errors else None


def setback(job: Job, errors: Mapping[str, KubeError], earlier: Setback | None) -> Setback:
    for error in errors.values():
        if isinstance(error, ConflictError | NotFoundError):
            raise error
    refused = all(isinstance(error, RejectedError) for error in errors.values())
    again = earlier and (earlier.nonce, earlier.refused) == (job.meta.nonce, refused)
    words_by_node = {node: str(error)[:300] for node, error in sorted(errors.items())}
    log.warning("a bind failed", errors=words_by_node)
    count = earlier.count + 1 if earlier and again else 1
    return Setback(job.meta.nonce, time.monotonic(), count, words_by_node, refused)
