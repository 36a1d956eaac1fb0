"""Carries out a Shrink, and reports the nodes that have left the job."""

import time
from dataclasses import replace

import structlog

from bridge.k8s.events import Events
from bridge.model.backend import Backend
from bridge.model.errors import BackendError, OutcomeUnknownError, RefusedError
from bridge.model.job import Job, Phase
from bridge.model.reasons.base import Event
from bridge.model.reasons.events import JobShrunk, ShrinkRefused
from bridge.observe import metrics
from bridge.reconcile.groups.actions import Shrink
from bridge.reconcile.groups.retries import Retries, Shrinking

log = structlog.get_logger()


async def _settle_outcome(backend: Backend, job: Job, error: BackendError) -> bool:
    """Returns whether the cache now shows which nodes the job has, and no write can yet arrive."""
    if isinstance(error, OutcomeUnknownError):
        return False
    try:
        await backend.read_job(job.id)  # a write before the one that failed may have taken a node
    except BackendError:
        return False
    return True


async def shrink_job(backend: Backend, events: Events, action: Shrink, retries: Retries) -> Retries:
    job, notices = action.job, list[Event]()
    state = retries.shrinking_of(job) or Shrinking(job.meta.nonce)
    try:
        await backend.shrink(job, action.nodes)
    except BackendError as error:
        log.warning("cannot shrink a job", job=job.id, error=str(error))
        if not await _settle_outcome(backend, job, error):
            state = replace(state, in_doubt=state.in_doubt | action.nodes)
        if isinstance(error, RefusedError):
            state = replace(state, refused=True)
            notices.append(ShrinkRefused(job.id, str(error)))
    same = (each for each in backend.jobs(job.meta.group) if each.meta.nonce == job.meta.nonce)
    current = next((each for each in same if each.phase is Phase.RUNNING), job)
    if gone := sorted(action.nodes - current.shares.keys()):
        metrics.NODES_RELEASED.inc(len(gone))
        log.info("shrank a job", job=job.id, nodes=gone)
        notices.append(JobShrunk(job.id, tuple(gone)))
    for event in notices:
        for pod in action.pods:
            events.emit(pod, event.reason, str(event), warning=event.warning)
    return replace(retries, shrinking=replace(state, tried_at=time.monotonic()))
