"""The loop for one pool: place its waiting pods, grow it for the rest, and close its old jobs."""

import secrets
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

import structlog

from bridge.formats.group_keys import pool_group_key, pool_of_group
from bridge.model.backend import Backend
from bridge.model.errors import BackendError, RefusalCause, RefusedError
from bridge.model.job import Job, JobMeta, Member, Phase, Request
from bridge.model.policy import Policy
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.pools import PoolCannotGrow, PoolFull
from bridge.model.reasons.waiting import TooManyJobRecords
from bridge.reconcile.groups.limits.job_records import JobRecordLimit
from bridge.reconcile.groups.pools import closing, refresher
from bridge.reconcile.groups.pools.assigner import PoolAssigner
from bridge.reconcile.groups.pools.cache import JobState, Pool, PoolCache
from bridge.reconcile.groups.pools.growth import NewJob, Plan, plan_growth
from bridge.reconcile.groups.pools.job_limit import NO_LIMIT
from bridge.reconcile.groups.pools.metrics import measure_pools
from bridge.reconcile.groups.pools.setbacks import NO_SETBACK
from bridge.reconcile.groups.pools.snapshotter import FIRST_POD_SECONDS, PoolSnapshotter
from bridge.reconcile.job_reader import JobReader
from bridge.reconcile.parallel import in_parallel
from bridge.reconcile.queue import WorkQueue

log = structlog.get_logger()

_BATCH_SECONDS = 0.03  # so that pods which are created together are planned for together
_POLL_SECONDS = 1
_TOO_LARGE_SECONDS = 10  # the list of nodes may be so old
_TELL_SECONDS = 1  # a pod that is bound sooner is spared the write of a reason
_BACKLOG_SECONDS = 60  # likewise, while its pool's pods are being bound
_TELL_AT_ONCE = 200

_ASSIGN = "assign/"  # begins the key for placing a pool's pods, which must not wait for Slurm
_REFRESH = "task/refresh"


def _note_error(pool: Pool, new: NewJob, error: BackendError) -> None:
    now, kind = time.monotonic(), new.demand.kind
    if isinstance(error, RefusedError):
        limit = new.demand.limit.after_refusal(new.request, new.least)
        if limit and error.cause is not RefusalCause.NO_ACCOUNT:
            pool.limited = limit, now
            return
        if not new.demand.setback.is_refusal:  # so the size of the earlier jobs was not the cause
            pool.limited = NO_LIMIT, now
        kind = new.first.kind
    pool.setbacks[kind] = pool.setbacks.get(kind, NO_SETBACK).after_error(error, new.request, now)


@dataclass(kw_only=True)
class PoolReconciler:
    policy: Policy
    backend: Backend
    cache: PoolCache
    assigner: PoolAssigner
    snapshotter: PoolSnapshotter
    job_reader: JobReader
    record_limit: JobRecordLimit
    groups: WorkQueue
    await_record: Callable[[], None]
    queue: WorkQueue = field(init=False)

    def __post_init__(self) -> None:
        self.queue = WorkQueue("pool", self._reconcile)
        self.assigner.on_waiting = self.cache.on_change = self._on_pool
        self.cache.usage.on_freed = self._on_freed
        measure_pools(self.cache)

    def start(self) -> None:
        self.cache.started_at = time.monotonic()

    def _on_pool(self, key: str) -> None:
        self.queue.add(_ASSIGN + key)
        self.queue.add_after(key, _BATCH_SECONDS)

    def _on_freed(self, group: str) -> None:
        if (pool := self.cache.pools.get(pool_of_group(group))) and (state := pool.jobs.get(group)):
            if pool.queue:
                self.queue.add(_ASSIGN + pool.key)
            if state.is_closed:
                self.groups.add_after(group, _BATCH_SECONDS)
            elif not self.cache.usage.of(group).pods:
                self.queue.add_after(pool.key, _BATCH_SECONDS)

    async def _reconcile(self, key: str) -> float | None:
        if key == _REFRESH:
            return await self._refresh()
        if (pool := self.cache.pools.get(key.removeprefix(_ASSIGN))) is None:
            return None
        if self.backend.outage:
            return None if key.startswith(_ASSIGN) else _POLL_SECONDS
        self.assigner.assign(pool)
        return None if key.startswith(_ASSIGN) else await self._review(pool)

    async def _refresh(self) -> float | None:
        async def read(job: Job) -> None:
            await self.job_reader.read(job.id)

        began, inventory = time.monotonic(), self.backend.nodes.inventory
        if inventory and inventory.capabilities.has_journal:
            return None
        if not self.backend.outage:
            await in_parallel(read, refresher.due_jobs(self.cache, self.assigner))
        left = began + refresher.PERIOD_SECONDS - time.monotonic()
        return max(0, left) if self.cache.pools else None

    async def _review(self, pool: Pool) -> float | None:
        now = time.monotonic()
        self._note_failures(pool, now)
        plan = plan_growth(self.snapshotter.take(pool, now))
        delays = self._close_jobs(pool, plan, now)
        has_records = await self._request_all(pool, plan)
        await in_parallel(lambda pair: self._update(pool, *pair), plan.updates)
        self._tell(pool, plan.reasons, None if has_records else TooManyJobRecords())
        if not (pool.queue or pool.jobs):
            self.cache.pools.pop(pool.key, None)
            return None
        self.queue.add_after(_REFRESH, refresher.PERIOD_SECONDS)
        return min([*delays, *([_POLL_SECONDS] if pool.queue else [])], default=None)

    def _note_failures(self, pool: Pool, now: float) -> None:
        for state in pool.jobs.values():
            if state.running_since is not None and now > state.running_since + FIRST_POD_SECONDS:
                pool.note_unused(state)
            if not state.is_closed and closing.is_unfit(self.cache.view(state), time.time()):
                self._close(state, "unfit")

    # Closing jobs

    def _close(self, state: JobState, cause: str) -> None:
        job, state.is_closed = state.job, True
        log.info("closed a job to new pods", job=job.id, cause=cause)
        self.groups.add(job.meta.group)

    def _close_jobs(self, pool: Pool, plan: Plan, now: float) -> list[float]:
        """Returns the seconds after which to look at the jobs again."""
        for job, limit in plan.limited:
            pool.limited = limit, now
            self._close(pool.jobs[job.meta.group], "over a limit")
        delays, too_large = [], {job.meta.group for job in plan.too_large}
        for group, state in pool.jobs.items():
            if (doubt := self.cache.doubt_left(state, now)) > 0:
                delays.append(doubt)
            elif state.doubt_seconds:
                state.doubt_seconds = 0
                self.groups.add(group)
            if not state.is_closed:
                since = now if state.too_large_since is None else state.too_large_since
                state.too_large_since = since if group in too_large else None
                delays += self._close_if_due(
                    pool, state, now, is_needed=state.job.meta.nonce in plan.needed
                )
        return delays

    def _close_if_due(
        self, pool: Pool, state: JobState, now: float, *, is_needed: bool
    ) -> list[float]:
        view, since = self.cache.view(state), now if state.idle_since is None else state.idle_since
        state.idle_since = None if view.used.pods or is_needed else since
        idle_for = None if state.idle_since is None else now - since
        left = closing.seconds_left(view, idle_for, self.policy, time.time())
        is_empty = idle_for is not None and state.job.phase is Phase.RUNNING
        others = (self.cache.view(each) for each in pool.jobs.values() if not each.is_closed)
        if left <= 0:
            self._close(state, "old" if idle_for is None else "idle")
        elif state.too_large_since is not None and now > state.too_large_since + _TOO_LARGE_SECONDS:
            self._close(state, "larger than the room that is free")
        elif is_empty and now - since >= closing.WANTED_SECONDS and self._is_wanted(state.job):
            self._close(state, "its node is wanted")
        elif is_empty and closing.is_surplus(view, others, now - since):
            self._close(state, "surplus")
        elif is_empty:
            return [min(left, _POLL_SECONDS)]
        return [max(left, _BATCH_SECONDS)] if left < float("inf") else []

    def _is_wanted(self, job: Job) -> bool:
        inventory = self.backend.nodes.inventory
        machines = (inventory.machines.get(name) for name in job.shares) if inventory else ()
        return any(each and each.unusable for each in machines) or self.backend.others_wait_for(job)

    # Growing

    async def _update(self, pool: Pool, job: Job, request: Request) -> None:
        try:
            result = await self.backend.update(job, request)
        except BackendError as error:  # the next review tries again, and this one goes on
            log.warning("cannot update a job", job=job.id, error=str(error))
            return
        if result == "impossible" and (state := pool.jobs.get(job.meta.group)):
            self._close(state, "it cannot be updated")

    async def _request_all(self, pool: Pool, plan: Plan) -> bool:
        """Returns whether `maxJobRecords` allowed them all.

        A demand's first request goes alone, so that a refusal is not had many times over.
        """
        groups = [(pool_group_key(pool.key, secrets.token_hex(8)), new) for new in plan.requests]
        firsts = {new.demand.kind: group for group, new in reversed(groups)}
        failed, unsent = set[Hashable](), set[str]()

        async def request(pair: tuple[str, NewJob]) -> None:
            group, new = pair
            if not self.record_limit.admits(pool.key, new.first.pod.namespace):
                unsent.add(new.first.pod.namespace)
            elif new.demand.kind not in failed and await self._request(pool, group, new):
                return
            failed.add(new.demand.kind)
            self.snapshotter.rooms.set_pin(group, None)

        for group, new in groups:
            self.snapshotter.rooms.set_pin(group, new.pin)
        await in_parallel(request, [pair for pair in groups if pair[0] in firsts.values()])
        await in_parallel(request, [pair for pair in groups if pair[0] not in firsts.values()])
        for namespace in unsent:
            self.record_limit.enqueue(pool.key, namespace)
            self.await_record()
        if not unsent:
            self.record_limit.withdraw(pool.key)
        return not unsent

    async def _request(self, pool: Pool, group: str, new: NewJob) -> bool:
        demand, request, namespace = new.demand, new.request, new.first.pod.namespace
        member = Member(namespace, pool.name, "", new.first.grace)
        meta = JobMeta(group, group.rpartition("/")[2], (member,), request.spec)
        self.cache.requested[group] = demand.kind
        self.record_limit.withdraw(pool.key)
        try:
            with self.record_limit.spending(group, namespace):
                await self.backend.request(request, meta)
        except BackendError as error:
            log.warning("got no job", error=str(error))
            _note_error(pool, new, error.with_traceback(None))
            self.queue.add_after(pool.key, _BATCH_SECONDS)
            return False
        if demand.setback.error:
            pool.setbacks.pop(demand.kind, None)
        return True

    # Telling pods why they wait

    def _tell(self, pool: Pool, reasons: Mapping[str, WaitReason], rest: WaitReason | None) -> None:
        """While pods are being bound, that comes first, and a pod gets only one reason."""
        now, told, full = time.monotonic(), 0, PoolFull(pool.name)
        if self.groups.is_backed_up:
            pool.told_at = now + _TELL_SECONDS  # the pods that it has placed are yet to be bound
        if now < pool.told_at + _TELL_SECONDS / 2:
            return
        pool.told_at, is_moving = now, now < pool.placed_at + _TELL_SECONDS
        patience = _BACKLOG_SECONDS if is_moving else _TELL_SECONDS
        for turn in pool.queue.firsts():
            if turn.waiter.counts_pods:  # no change of a node wakes it
                self.groups.add(turn.key, low_priority=True)
        for turn in pool.queue:
            if now < turn.since + patience or (turn.reason and is_moving):
                continue
            cause = None if is_moving else reasons.get(turn.waiter.pod.uid, rest)
            if (reason := PoolCannotGrow(pool.name, cause) if cause else full) != turn.reason:
                turn.reason, told = reason, told + 1
                self.groups.add(turn.key, low_priority=True)
                if told == _TELL_AT_ONCE:
                    break
