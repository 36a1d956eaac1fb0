"""Waits for a Job to end, and finds the exit code that `sbatch --wait` would have."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.formats.names import COMPLETION_INDEX_LABEL
from bridge.k8s import batch_jobs, decode
from bridge.k8s.api import KubeError, NotFoundError, RejectedError
from bridge.k8s.batch_jobs import BatchJob
from bridge.model.errors import BridgeError
from bridge.model.job_progress import TaskState

T = TypeVar("T")

_FAILED = 1
_LONGEST_GAP = 5
_OUTAGE_SECONDS = 900


async def _patiently(read: Callable[[], Awaitable[T]]) -> T:
    """A job may run for days, and outlast a restart of the API server."""
    give_up_at = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return await read()
        except KubeError as error:
            if isinstance(error, RejectedError) or time.monotonic() > give_up_at:
                raise
        await asyncio.sleep(_LONGEST_GAP)


async def _ended(access: Access, namespace: str, name: str, uid: str) -> BatchJob:
    path, began = batch_jobs.path(namespace, name), time.monotonic()
    while True:
        try:
            job = batch_jobs.batch_job(await _patiently(lambda: access.api.call("GET", path)))
        except NotFoundError:
            job = None
        if job is None or job.uid != uid:
            raise BridgeError(f"The Job {name} was cancelled or deleted.")
        if job.state.has_ended:
            return job
        await asyncio.sleep(min(_LONGEST_GAP, 0.5 + (time.monotonic() - began) / 60))


async def exit_code(access: Access, namespace: str, name: str, uid: str) -> int:
    """That of the script, or the highest of an array's. It is 1 if the script has left none."""
    if (job := await _ended(access, namespace, name, uid)).state is TaskState.SUCCEEDED:
        return 0
    path, label = access.path("pods", namespace), f"batch.kubernetes.io/controller-uid={uid}"
    pods = map(
        decode.pod, await _patiently(lambda: list_objects(access, path, labelSelector=label))
    )
    codes = [
        pod.exit_code
        for pod in pods
        if pod.exit_code and not pod.terminating
        if job.tasks or not job.label or pod.labels.get(COMPLETION_INDEX_LABEL) == "0"
    ]
    return max(codes, default=_FAILED)
