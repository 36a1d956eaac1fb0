"""Binds the pods of one job, as nearly all at once as the API allows."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import structlog

from bridge.formats.group_keys import pool_name
from bridge.k8s.api import ConflictError, KubeError, NotFoundError, RejectedError
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.job import Job
from bridge.model.pod import Pod
from bridge.model.reasons.events import Scheduled
from bridge.model.reservation import NodeRoom, Reservation
from bridge.observe import metrics
from bridge.reconcile.groups.actions import Bind, Binding
from bridge.reconcile.groups.retries import BindFailure
from bridge.reconcile.parallel import AT_ONCE, in_parallel
from bridge.reconcile.reservations import Reservations
from bridge.workloads.gang_ranks import ranks_of

log = structlog.get_logger()


def _room(binding: Binding) -> Reservation:
    return Reservation(binding.pod.uid, NodeRoom(binding.node.name))


def _sample(bindings: Sequence[Binding]) -> list[Binding]:
    """A few pods that stand for the rest: one of each node and size first."""
    firsts = {(each.node.name, each.pod.size): each for each in reversed(bindings)}
    chosen = {each.pod.uid: each for each in (*reversed(firsts.values()), *bindings)}
    return list(chosen.values())[:AT_ONCE]


class Binder:
    def __init__(
        self,
        writer: Writer,
        events: Events,
        reservations: Reservations,
        members_of: Callable[[str], Sequence[Pod]],
    ) -> None:
        """`members_of` gives the pods that declare a gang, by its key."""
        self._members_of = members_of
        self._writer = writer
        self._events = events
        self._reservations = reservations

    async def bind(self, action: Bind, earlier: BindFailure | None) -> BindFailure | None:
        """Return what went wrong, if anything. A view that was stale raises instead."""
        if action.record is None:
            return await self._bind(action, earlier)
        pod = action.bindings[0].pod
        with self._writer.recording(pod, action.record):
            if not (failure := await self._bind(action, earlier)):
                await self._writer.store_record(pod)
            return failure

    def _ranked(self, action: Bind) -> Sequence[Binding]:
        """Members are bound by several workers, so no await may come between this and the binds."""
        bindings, gang = action.bindings, action.bindings[0].pod.workload.gang
        if gang is None or gang.basic:
            return bindings
        in_gangs_job = action.job.meta.group == gang.key
        slots = {each.pod.uid: each.rank for each in bindings if in_gangs_job}
        ranks = ranks_of([each.pod for each in bindings], slots, self._members_of(gang.key))
        return [replace(each, rank=ranks[each.pod.uid]) for each in bindings]

    async def _bind(self, action: Bind, earlier: BindFailure | None) -> BindFailure | None:
        job, bindings, node_list = action.job, self._ranked(action), ",".join(action.job.shares)
        errors: dict[str, KubeError] = {}
        bound: list[Binding] = []

        async def send(each: Binding, *, dry_run: bool = False) -> None:
            if errors:
                return
            try:
                await self._writer.bind(each.pod, each.node, each.rank, node_list, dry_run=dry_run)
            except KubeError as error:
                errors[each.node.slurm_name] = error
                if not (dry_run or isinstance(error, RejectedError)):
                    await self._writer.refresh(each.pod)  # it may be bound, and so fill its room
                return
            if not dry_run:
                self._reservations.confirm(_room(each))
                bound.append(each)

        for each in bindings:
            undo = self._writer.assume_bound(each.pod, each.node, each.rank)
            self._reservations.reserve(_room(each), undo)
        try:
            if len(bindings) > 1:  # a bind cannot be undone, and admission may refuse the last
                await in_parallel(lambda each: send(each, dry_run=True), _sample(bindings))
            await in_parallel(send, bindings)
        finally:
            for each in bindings:
                self._reservations.unreserve(_room(each))
        for each in bound:
            self._report(job, each)
        return bind_failure(job, errors, earlier) if errors else None

    def _report(self, job: Job, binding: Binding) -> None:
        pod = binding.pod
        event = Scheduled(job.id, binding.node.name, job.end_time, pool_name(job.meta.group))
        metrics.PODS_BOUND.inc()
        metrics.TIME_TO_BIND.observe(max(0, time.time() - pod.created))
        self._events.emit(pod, event.reason, str(event), warning=event.warning)
        log.info("bound a pod", pod=pod.name, node=binding.node.name, job=job.id)


def bind_failure(
    job: Job, errors: Mapping[str, KubeError], earlier: BindFailure | None
) -> BindFailure:
    for error in errors.values():
        if isinstance(error, ConflictError | NotFoundError):
            raise error
    refused = all(isinstance(error, RejectedError) for error in errors.values())
    again = earlier and (earlier.nonce, earlier.refused) == (job.meta.nonce, refused)
    messages = {node: str(error)[:300] for node, error in sorted(errors.items())}
    log.warning("a bind failed", errors=messages)
    count = earlier.count + 1 if earlier and again else 1
    return BindFailure(job.meta.nonce, time.monotonic(), count, messages, refused)
