"""Carries out the actions of one group."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby

import structlog

from bridge.formats.keys import UNDONE
from bridge.k8s.api import Api, ConflictError, KubeError, NotFoundError
from bridge.k8s.events import FAILED_SCHEDULING, Events
from bridge.k8s.owner_cache import OwnerCache
from bridge.k8s.reads import find_pod
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend
from bridge.model.backoff import jittered
from bridge.model.errors import SlurmError
from bridge.model.job import JobMeta
from bridge.model.policy import Policy
from bridge.observe import metrics
from bridge.reconcile.groups import actions, binder, words
from bridge.reconcile.groups.allowance import Allowance
from bridge.reconcile.groups.brake import Brake
from bridge.reconcile.groups.departures import Departures
from bridge.reconcile.groups.index import GroupIndex
from bridge.reconcile.groups.observed import Attempt, Fate, Memory
from bridge.reconcile.groups.outfitter import Outfitter
from bridge.reconcile.groups.rivalry import Rivalry
from bridge.reconcile.groups.waiting_events import event_reason
from bridge.reconcile.parallel import in_parallel

log = structlog.get_logger()

_UNSEEN_POD_SECONDS = 30
_TOLERATION_SECONDS = 3


@dataclass
class Turn:
    """One worker's turn at one group."""

    key: str
    memory: Memory
    delay: float | None = None  # until the next turn
    over: bool = False
    in_line: bool = False  # for a job record
    offered: bool = False  # a place under a submit limit
    submitted: bool = False
    timed_out: int = 0  # the try at optional tolerations that got no answer


@dataclass(frozen=True)
class Executor:
    policy: Policy
    slurm: Backend
    api: Api
    writer: Writer
    events: Events
    departures: Departures
    group_index: GroupIndex
    owner_cache: OwnerCache
    outfitter: Outfitter
    rivalry: Rivalry
    allowance: Allowance
    brake: Brake

    async def perform_all(self, turn: Turn, todo: Iterable[actions.Action]) -> None:
        """In order; but a run of one kind, which is one for each of a gang's pods, all at once."""
        for kind, run in groupby(todo, type):
            if kind in (actions.Notify, actions.Wait):  # no await may come between these and a bind
                for action in run:
                    await self._perform(turn, action)
            else:
                await in_parallel(lambda action: self._perform(turn, action), list(run))

    async def _perform(self, turn: Turn, action: actions.Action) -> None:  # noqa: C901
        match action:
            case actions.ReadJob(job_id, nonce):
                job = await self.slurm.observe(job_id)
                if job is None or job.meta.nonce != nonce:
                    turn.memory = replace(turn.memory, lost=turn.memory.lost | {nonce})
            case actions.ReadAccounts():
                await self._read_accounts(turn, action)
            case actions.AwaitRecord(namespace):
                self.allowance.enqueue(turn.key, namespace)
                turn.in_line = True
            case actions.ReadPod():
                await self._read_pod(turn, action)
            case actions.ReadParent(ref):
                await self.owner_cache.read(ref)
            case actions.ReadInventory():
                await self.slurm.nodes.survey()
            case actions.Submit():
                await self._submit(turn, action)
            case actions.Amend():
                await self._amend(turn, action)
            case actions.Release(job, cause):
                await self.slurm.release(job)
                metrics.JOBS_RELEASED.labels(cause).inc()
                log.info("released a job", job=job.id, cause=cause)
            case actions.Publish():
                await self._publish(action)
            case actions.Tolerate(pod, taint):
                await self.writer.tolerate(pod, taint)
            case actions.TryTolerate():
                await self._try_tolerate(turn, action)
            case actions.Prepare():
                await self._prepare(turn, action)
            case actions.Bind():
                await self._bind(turn, action)
            case actions.Evict():
                await self._evict(action)
            case actions.Reroute(pods, alone):
                for pod in pods:
                    self.group_index.reroute(pod.uid, alone=alone)
            case actions.Remember(memory):
                turn.memory = memory
            case actions.Notify(pod, reason, message, warning):
                self.events.emit(pod, reason, message, warning=warning)
            case actions.Wait(seconds):
                turn.delay = min(seconds, turn.delay or seconds)
            case _:
                await self.outfitter.perform(action)

    async def _read_accounts(self, turn: Turn, action: actions.ReadAccounts) -> None:
        earlier, nonce = turn.memory.fate, action.nonce
        at = earlier.at if earlier and earlier.nonce == nonce else time.monotonic()
        try:
            asks = not nonce.endswith(UNDONE)  # no record has such a nonce
            fate = Fate(nonce, at, await self.slurm.fate(action.job_id, nonce) if asks else None)
        except SlurmError as error:
            log.warning("cannot read the accounts", error=str(error))
            fate = Fate(nonce, at, None, failed_at=time.monotonic())
        if fate.state is None:
            self.brake.note(nonce)
        turn.memory = replace(turn.memory, fate=fate, attempt=None)

    async def _read_pod(self, turn: Turn, action: actions.ReadPod) -> None:
        pod = await find_pod(self.api, action.member)
        dropped = pod is not None and pod.scheduler not in self.policy.scheduler_names
        if pod is None or pod.done or (dropped and pod.unbound):
            self.departures.found_gone(action.member, stopped=pod is not None)
        else:  # the cache lags, or it runs under a scheduler name that is no longer one of ours
            turn.delay, turn.over = _UNSEEN_POD_SECONDS, True

    async def _submit(self, turn: Turn, action: actions.Submit) -> None:
        self.rivalry.take_turn(member.uid for member in action.members)
        nonce = secrets.token_hex(8)
        meta = JobMeta(turn.key, nonce, action.members, action.request.spec, action.owner)
        failure, turn.submitted = None, True
        try:
            with self.allowance.spending(turn.key, action.members[0].namespace):
                await self.slurm.request(action.request, meta)
        except SlurmError as error:
            log.warning("got no job", error=str(error))
            failure = error.with_traceback(None)
        attempt = Attempt(action.request, time.monotonic(), action.count, failure, jittered(1))
        turn.memory = replace(turn.memory, attempt=attempt)

    async def _publish(self, action: actions.Publish) -> None:
        pod, waiting = action.pod, action.waiting
        await self.writer.publish(pod, action.job_ref, waiting)
        if waiting and waiting != pod.waiting:
            reason = event_reason(waiting, action.job_ref)
            self.events.emit(pod, reason, waiting.message, warning=reason == FAILED_SCHEDULING)
            log.info("a pod waits", pod=pod.name, reason=waiting.reason, message=waiting.message)

    async def _try_tolerate(self, turn: Turn, action: actions.TryTolerate) -> None:
        if turn.timed_out == action.tries:  # a large gang must not wait once for each pod
            return
        try:
            async with asyncio.timeout(_TOLERATION_SECONDS):
                await self.writer.tolerate(action.pod, action.taint)
        except (ConflictError, NotFoundError):
            raise
        except (KubeError, TimeoutError) as error:
            if isinstance(error, TimeoutError):
                turn.timed_out = action.tries
            cause = str(error) or f"no answer in {_TOLERATION_SECONDS} s"
            log.warning("cannot add our toleration to a pod", pod=action.pod.name, error=cause)
            turn.memory = replace(turn.memory, untolerated=(action.tries, time.monotonic()))

    async def _amend(self, turn: Turn, action: actions.Amend) -> None:
        nonce = action.job.meta.nonce
        match await self.slurm.amend(action.job, action.request):
            case "done":
                log.info("updated a job", job=action.job.id)
            case "too late":
                turn.memory = replace(turn.memory, overtaken=nonce)
            case "impossible":
                turn.memory = replace(turn.memory, unamendable=nonce)

    async def _prepare(self, turn: Turn, action: actions.Prepare) -> None:
        try:
            await self.perform_all(turn, action.steps)
        except KubeError as error:
            errors = {binding.node.slurm_name: error for binding in action.bindings}
            setback = binder.setback(action.job, errors, turn.memory.setback)
            turn.memory = replace(turn.memory, setback=setback)

    async def _bind(self, turn: Turn, action: actions.Bind) -> None:
        if setback := await binder.bind(self.writer, self.events, action, turn.memory.setback):
            turn.memory = replace(turn.memory, setback=setback)
        else:
            turn.memory = Memory(lost=turn.memory.lost, unseatable=turn.memory.unseatable)

    async def _evict(self, action: actions.Evict) -> None:
        pod, state = action.pod, action.state
        reason, message = words.disruption_reason(state), f"{action.why}, so the pod is deleted."
        await self.writer.evict(pod, reason, message)
        metrics.PODS_DELETED.labels(state).inc()
        self.events.emit(pod, reason, message, warning=True)
        log.info("deleted a pod", pod=pod.name, job=action.job_id, state=state)
