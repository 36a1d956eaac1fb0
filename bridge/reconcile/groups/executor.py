"""Carries out the actions of one group. All of the lifecycle's I/O starts here."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

import structlog

from bridge.formats.group_keys import UNDONE
from bridge.k8s.api import Api, ConflictError, KubeError, NotFoundError
from bridge.k8s.cache import Cache
from bridge.k8s.events import FAILED_SCHEDULING, Events
from bridge.k8s.reads import find_pod
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend
from bridge.model.backoff import jittered
from bridge.model.errors import BackendError
from bridge.model.job import JobMeta
from bridge.model.policy import Policy
from bridge.model.reasons.endings import disruption_reason
from bridge.model.wording import worded
from bridge.observe import metrics
from bridge.reconcile.groups import actions
from bridge.reconcile.groups.binder import Binder, bind_failure
from bridge.reconcile.groups.caches.domains import DomainCache
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.limits import LimitsCache
from bridge.reconcile.groups.caches.terminations import TerminationCache
from bridge.reconcile.groups.claim_executor import ClaimExecutor
from bridge.reconcile.groups.limits.job_records import JobRecordLimit
from bridge.reconcile.groups.outcomes import OutcomeRecorder
from bridge.reconcile.groups.pools.assigner import PoolAssigner
from bridge.reconcile.groups.recovery.circuit_breaker import CircuitBreaker
from bridge.reconcile.groups.retries import AccountingAnswer, Attempt, Retries, TimeLimitUpdate
from bridge.reconcile.groups.shrink_executor import shrink_job
from bridge.reconcile.groups.waiting_events import event_reason
from bridge.reconcile.job_reader import JobReader
from bridge.reconcile.parallel import in_parallel
from bridge.reconcile.reservations import Reservations

log = structlog.get_logger()

_UNSEEN_POD_SECONDS = 30
_TOLERATION_SECONDS = 3
_WITHOUT_IO = (actions.Notify, actions.StayInPool, actions.WantLimits, actions.Wait)


@dataclass
class Cycle:
    """One worker's work on one group, from taking its key until it is at rest."""

    key: str
    retries: Retries
    offered: bool = False  # a place under a submit limit may be free
    delay: float | None = None  # until the next cycle
    is_over: bool = False
    waits_for_record: bool = False
    stays_in_pool: bool = False
    submitted: bool = False
    timed_out: int = 0  # the try at optional tolerations that got no answer


@dataclass(frozen=True, kw_only=True)
class Executor:
    policy: Policy
    backend: Backend
    api: Api
    cache: Cache
    writer: Writer
    events: Events
    groups: GroupIndex
    binder: Binder
    claims: ClaimExecutor
    terminations: TerminationCache
    domains: DomainCache
    pools: PoolAssigner
    limits: LimitsCache
    job_reader: JobReader
    reservations: Reservations
    record_limit: JobRecordLimit
    breaker: CircuitBreaker
    outcomes: OutcomeRecorder

    async def perform_all(self, cycle: Cycle, todo: Iterable[actions.Action]) -> None:
        """In order; but a run of one kind, which is one for each of a gang's pods, all at once."""
        for kind, run in groupby(todo, type):
            if kind in _WITHOUT_IO:  # no await may come between these and a bind
                for action in run:
                    await self._perform(cycle, action)
            else:
                await in_parallel(lambda action: self._perform(cycle, action), list(run))

    async def _perform(self, cycle: Cycle, action: actions.Action) -> None:  # noqa: C901
        match action:
            case actions.Submit():
                await self._submit(cycle, action)
            case actions.SetStatus():
                await self._set_status(action)
            case actions.Bind():
                failure = await self.binder.bind(action, cycle.retries.bind_failure)
                retries = cycle.retries
                cycle.retries = (
                    replace(retries, bind_failure=failure) if failure else retries.after_bind()
                )
            case actions.Release(job, cause, exit_code):
                await self.outcomes.record(job)
                await self.backend.release(job, exit_code)
                metrics.JOBS_RELEASED.labels(cause).inc()
                log.info("released a job", job=job.id, cause=cause)
            case actions.UpdateJob():
                await self._update_job(cycle, action)
            case actions.SetTimeLimit():
                await self._set_time_limit(cycle, action)
            case actions.WantLimits(user, since):
                self.limits.want(cycle.key, user, since)
            case actions.Shrink():
                cycle.retries = await shrink_job(self.backend, self.events, action, cycle.retries)
            case actions.PreBind():
                await self._pre_bind(cycle, action)
            case actions.Evict():
                await self._evict(action)
            case actions.Tolerate(pod, taint):
                await self.writer.tolerate(pod, taint)
            case actions.TryTolerate():
                await self._try_tolerate(cycle, action)
            case actions.Notify(pod, event):
                self.events.emit(pod, event.reason, str(event), warning=event.warning)
            case actions.ReadJob():
                await self._read_job(cycle, action)
            case actions.ReadAccounting():
                await self._read_accounting(cycle, action)
            case actions.ReadInventory():
                await self.backend.nodes.refresh()
            case actions.ReadPod():
                await self._read_pod(cycle, action)
            case actions.ReadOwner(ref):
                await self.cache.parents.read(ref)
            case actions.Regroup(pods, alone):
                for pod in pods:
                    self.groups.regroup(pod.uid, alone=alone)
            case actions.JoinPool(waiter):
                cycle.is_over = not self.pools.join(cycle.key, waiter)  # the pool wakes it
            case actions.LeavePool():
                self.pools.leave(cycle.key)
            case actions.StayInPool():
                cycle.stays_in_pool = True
            case actions.SaveRetries(retries):
                cycle.retries = retries
            case actions.Wait(seconds):
                cycle.delay = min(seconds, cycle.delay or seconds)
            case actions.WaitForJobRecord(namespace):
                self.record_limit.enqueue(cycle.key, namespace)
                cycle.waits_for_record = True
            case _:
                await self.claims.perform(action)

    async def _submit(self, cycle: Cycle, action: actions.Submit) -> None:
        for reservation in action.reservations:
            self.reservations.reserve(reservation)
        nonce = secrets.token_hex(8)
        meta = JobMeta(cycle.key, nonce, action.members, action.request.spec, action.owner)
        self.domains.note(cycle.key, meta.spec)
        failure, cycle.submitted = None, True
        try:
            with self.record_limit.spending(cycle.key, action.members[0].namespace):
                await self.backend.request(action.request, meta)
        except BackendError as error:
            log.warning("got no job", error=str(error))
            failure = error.with_traceback(None)
        attempt = Attempt(
            action.request,
            time.monotonic(),
            action.count,
            failure,
            jittered(1),
            action.is_first_choice,
        )
        cycle.retries = replace(cycle.retries, attempt=attempt)

    async def _set_status(self, action: actions.SetStatus) -> None:
        pod, waiting = action.pod, action.waiting
        await self.writer.set_status(pod, action.job_ref, waiting)
        if waiting and waiting != pod.waiting:
            reason = event_reason(waiting, action.job_ref)
            self.events.emit(pod, reason, waiting.message, warning=reason == FAILED_SCHEDULING)
            log.info("a pod waits", pod=pod.name, reason=waiting.reason, message=waiting.message)

    async def _update_job(self, cycle: Cycle, action: actions.UpdateJob) -> None:
        nonce = action.job.meta.nonce
        self.domains.note(cycle.key, action.request.spec)
        match await self.backend.update(action.job, action.request):
            case "done":
                log.info("updated a job", job=action.job.id)
            case "too late":
                cycle.retries = replace(cycle.retries, update_too_late=nonce)
            case "impossible":
                cycle.retries = replace(cycle.retries, update_impossible=nonce)

    async def _set_time_limit(self, cycle: Cycle, action: actions.SetTimeLimit) -> None:
        job, failure = action.job, None
        try:
            await self.backend.set_time_limit(job, action.minutes)
            log.info("changed a time limit", job=job.id, minutes=action.minutes)
        except BackendError as error:
            log.warning("cannot change a time limit", job=job.id, error=str(error))
            failure = error.with_traceback(None)
        update = TimeLimitUpdate(job.meta.nonce, action.minutes, time.monotonic(), failure)
        cycle.retries = replace(cycle.retries, time_limit_update=update)

    async def _pre_bind(self, cycle: Cycle, action: actions.PreBind) -> None:
        try:
            await self.perform_all(cycle, action.steps)
        except KubeError as error:
            errors = {each.node.slurm_name: error for each in action.bindings}
            failure = bind_failure(action.job, errors, cycle.retries.bind_failure)
            cycle.retries = replace(cycle.retries, bind_failure=failure)

    async def _evict(self, action: actions.Evict) -> None:
        pod, state = action.pod, action.cause.state
        reason, message = (
            disruption_reason(state),
            worded(f"{action.cause}, so the pod is deleted."),
        )
        if not await self.writer.evict(pod, reason, message):
            return
        metrics.PODS_DELETED.labels(state).inc()
        self.events.emit(pod, reason, message, warning=True)
        log.info("deleted a pod", pod=pod.name, job=action.job_id, state=state)

    async def _try_tolerate(self, cycle: Cycle, action: actions.TryTolerate) -> None:
        if cycle.timed_out == action.tries:  # a large gang must not wait once for each pod
            return
        try:
            async with asyncio.timeout(_TOLERATION_SECONDS):
                await self.writer.tolerate(action.pod, action.taint)
        except (ConflictError, NotFoundError):
            raise
        except (KubeError, TimeoutError) as error:
            if isinstance(error, TimeoutError):
                cycle.timed_out = action.tries
            cause = str(error) or f"no answer in {_TOLERATION_SECONDS} s"
            log.warning("cannot add our toleration to a pod", pod=action.pod.name, error=cause)
            failure = (action.tries, time.monotonic())
            cycle.retries = replace(cycle.retries, toleration_failure=failure)

    async def _read_job(self, cycle: Cycle, action: actions.ReadJob) -> None:
        job = await self.job_reader.read(action.job_id)
        if job is None or job.meta.nonce != action.nonce:
            lost = cycle.retries.lost_jobs | {action.nonce}
            cycle.retries = replace(cycle.retries, lost_jobs=lost)

    async def _read_accounting(self, cycle: Cycle, action: actions.ReadAccounting) -> None:
        earlier, nonce = cycle.retries.accounting, action.nonce
        at = earlier.at if earlier and earlier.nonce == nonce else time.monotonic()
        try:
            asks = not nonce.endswith(UNDONE)  # no record has such a nonce
            state = await self.backend.final_state(action.job_id, nonce) if asks else None
            answer = AccountingAnswer(nonce, at, state)
        except BackendError as error:
            log.warning("cannot read the accounts", error=str(error))
            answer = AccountingAnswer(nonce, at, None, failed_at=time.monotonic())
        if answer.state is None:
            self.breaker.note(nonce)
        cycle.retries = replace(cycle.retries, accounting=answer, attempt=None)

    async def _read_pod(self, cycle: Cycle, action: actions.ReadPod) -> None:
        pod = await find_pod(self.api, action.member)
        dropped = pod is not None and pod.scheduler not in self.policy.scheduler_names
        if pod is None or pod.done or (dropped and pod.unbound):
            self.terminations.found_gone(action.member, stopped=pod is not None)
        else:  # the cache lags, or it runs under a scheduler name that is no longer one of ours
            cycle.delay, cycle.is_over = _UNSEEN_POD_SECONDS, True
