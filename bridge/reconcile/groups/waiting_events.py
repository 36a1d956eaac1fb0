"""Repeats the event of each pod that still waits, since the API server drops events after an hour.

A pod's UID gives it a fixed second in each period of the wall clock. So the repeats are spread
evenly, and a new leader keeps to the same schedule with nothing stored.
"""

import asyncio
import time
import zlib

from bridge.k8s.events import FAILED_SCHEDULING, WAITING, Events
from bridge.k8s.store import Store
from bridge.model.job import JobRef
from bridge.model.pod import Pod, Waiting
from bridge.model.reasons.base import Code

# Two periods and the minimum age are under an hour, so a restart may miss a pod's turn.
_PERIOD_SECONDS = 1500
_MINIMUM_AGE_SECONDS = 300
_TICK_SECONDS = 5
_PROBLEMS = (
    Code.INVALID_REQUEST,
    Code.NOT_ALLOWED,
    Code.REFUSED_BY_SLURM,
    Code.SLURM_UNAVAILABLE,
    Code.UNREADABLE_RECORD,
)


def event_reason(waiting: Waiting, job_ref: JobRef | None) -> str:
    queued = job_ref is not None and job_ref.stage == "queued"
    if job_ref and job_ref.queue and (job_ref.queue.never or job_ref.queue.advice):
        return FAILED_SCHEDULING
    problem = waiting.reason in _PROBLEMS or (waiting.reason == Code.UNSCHEDULABLE and not queued)
    return FAILED_SCHEDULING if problem else WAITING


def _is_due(pod: Pod, since: int, now: int) -> bool:
    since_its_turn = (now - zlib.crc32(pod.uid.encode())) % _PERIOD_SECONDS
    return since_its_turn < now - since and now - pod.created >= _MINIMUM_AGE_SECONDS


async def repeat_waiting_events(pods: Store[Pod], events: Events) -> None:
    now = int(time.time())
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        since, now = now, int(time.time())
        since = max(since, now - 6 * _TICK_SECONDS)  # a step of the clock must not cause a burst
        for pod in pods.all:
            if pod.waiting and pod.unbound and _is_due(pod, since, now):
                reason = event_reason(pod.waiting, pod.job_ref)
                warning = reason == FAILED_SCHEDULING
                events.repeat(pod, reason, pod.waiting.message, warning=warning)
