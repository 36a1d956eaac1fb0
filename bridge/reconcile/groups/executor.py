"""Carries out the actions of one group."""

import secrets
import time
from dataclasses import dataclass, replace
from typing import assert_never

import structlog

from bridge.k8s.api import Api, ConflictError, NotFoundError, RejectedError
from bridge.k8s.events import Events
from bridge.k8s.reads import find_pod
from bridge.k8s.writes import Writer
from bridge.model.allocator import Allocator
from bridge.model.errors import SlurmError
from bridge.model.job import Claim
from bridge.model.policy import Policy
from bridge.observe import metrics
from bridge.reconcile.groups import actions, words
from bridge.reconcile.groups.departures import Departures
from bridge.reconcile.groups.observed import Attempt, Blockage, Memory

log = structlog.get_logger()

_UNSEEN_POD_SECONDS = 30
_PROBLEMS = (words.INVALID, words.REFUSED, words.UNAVAILABLE)


@dataclass
class Turn:
    """One worker's turn at one group."""

    key: str
    memory: Memory
    delay: float | None = None  # until the next turn
    over: bool = False


@dataclass(frozen=True)
class Executor:
    policy: Policy
    slurm: Allocator
    api: Api
    writer: Writer
    events: Events
    departures: Departures

    async def perform(self, turn: Turn, action: actions.Action) -> None:  # noqa: C901
        match action:
            case actions.ReadJob(job_id, nonce):
                job = await self.slurm.observe(job_id)
                if job is None or job.claim.nonce != nonce:
                    turn.memory = replace(turn.memory, lost=nonce)
            case actions.ReadPod():
                await self._read_pod(turn, action)
            case actions.ReadInventory():
                await self.slurm.survey()
            case actions.Submit():
                await self._submit(turn, action)
            case actions.Amend(job, request):
                if await self.slurm.amend(job, request):
                    log.info("updated a job", job=job.id)
                else:
                    turn.memory = replace(turn.memory, unamendable=job.claim.nonce)
            case actions.Release(job, cause):
                await self.slurm.release(job)
                metrics.JOBS_RELEASED.labels(cause).inc()
                log.info("released a job", job=job.id, cause=cause)
            case actions.Publish():
                await self._publish(action)
            case actions.Tolerate(pod):
                await self.writer.tolerate(pod, self.policy.taint)
            case actions.Bind():
                await self._bind(turn, action)
            case actions.Evict():
                await self._evict(action)
            case actions.Remember(memory):
                turn.memory = memory
            case actions.Notify(pod, reason, message, warning):
                self.events.emit(pod, reason, message, warning=warning)
            case actions.Wait(seconds):
                turn.delay = min(seconds, turn.delay or seconds)
            case _:
                assert_never(action)

    async def _read_pod(self, turn: Turn, action: actions.ReadPod) -> None:
        pod = await find_pod(self.api, action.member)
        if pod is None or pod.done:
            self.departures.found_gone(action.member, stopped=pod is not None)
        else:  # the cache lags, or the pod's scheduler name is no longer one of ours
            turn.delay, turn.over = _UNSEEN_POD_SECONDS, True

    async def _submit(self, turn: Turn, action: actions.Submit) -> None:
        claim = Claim(turn.key, secrets.token_hex(8), action.members, action.request.terms)
        failure = None
        try:
            await self.slurm.request(action.request, claim)
        except SlurmError as error:
            log.warning("got no job", error=str(error))
            failure = error.with_traceback(None)
        attempt = Attempt(action.request, time.monotonic(), action.count, failure)
        turn.memory = replace(turn.memory, attempt=attempt)

    async def _publish(self, action: actions.Publish) -> None:
        pod, waiting = action.pod, action.waiting
        await self.writer.publish(pod, action.placeholder, waiting)
        if waiting and waiting != pod.waiting:
            queued = action.placeholder is not None and action.placeholder.stage == "queued"
            problem = waiting.reason in _PROBLEMS or (
                waiting.reason == words.UNSCHEDULABLE and not queued
            )
            reason = "FailedScheduling" if problem else "Waiting"
            self.events.emit(pod, reason, waiting.message, warning=problem)
            log.info("a pod waits", reason=waiting.reason, message=waiting.message)

    async def _bind(self, turn: Turn, action: actions.Bind) -> None:
        pod, node, job = action.pod, action.node, action.job
        try:
            await self.writer.bind(pod, node)
        except (ConflictError, NotFoundError):
            raise
        except RejectedError as error:
            now, earlier = time.monotonic(), turn.memory.blockage
            since = earlier.since if earlier and earlier.nonce == job.claim.nonce else now
            blockage = Blockage(job.claim.nonce, since, str(error)[:300], now)
            turn.memory = replace(turn.memory, blockage=blockage)
            log.warning("the bind was refused", node=node.name, error=str(error))
        else:
            turn.memory = Memory()
            metrics.PODS_BOUND.inc()
            self.events.emit(pod, "Scheduled", words.bound(job, node.name), warning=False)
            log.info("bound a pod", node=node.name, job=job.id)

    async def _evict(self, action: actions.Evict) -> None:
        pod, job = action.pod, action.job
        reason, message = (
            words.disruption_reason(job),
            f"{words.ending(job)}, so the pod is deleted.",
        )
        await self.writer.evict(pod, reason, message)
        metrics.PODS_DELETED.labels(job.state).inc()
        self.events.emit(pod, reason, message, warning=True)
        log.info("deleted a pod", job=job.id, state=job.state)
