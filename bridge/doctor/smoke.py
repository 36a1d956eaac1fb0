"""The smoke test: runs a pod, and checks that it gets a job, ends, and has its job released."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from bridge.client.access import Access
from bridge.client.submit import delete
from bridge.client.terms import job_title
from bridge.doctor.finding import Finding
from bridge.formats.names import CLUSTERS_ANNOTATION
from bridge.k8s import decode
from bridge.k8s.api import Json, KubeError, RejectedError
from bridge.model.job import JobRef
from bridge.model.pod import Pod
from bridge.model.reasons.base import Code, Outlook
from bridge.model.reasons.queued import Queued
from bridge.workloads.annotations import KEYS
from bridge.workloads.tenancy import Rules

_POLL_SECONDS = 0.25
_MINUTES = 10
_REFUSALS = (Code.INVALID_REQUEST, Code.NOT_ALLOWED, Code.REFUSED_BY_SLURM)
_CHECK_THE_TENANT = "Correct this namespace's entry in `tenants`, or name another with -n."


def _pod(access: Access, image: str) -> Json:
    restricted = {
        "runAsUser": 65532,
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "main", "image": image, "command": ["sh", "-c", "echo ok"]}
    container_size = {"limits": {"cpu": "100m", "memory": "64Mi"}}
    where = {CLUSTERS_ANNOTATION: name} if (name := access.policy.cluster) else {}
    most = Rules(access.policy.tenancy, access.namespace).time_limits()[1].most
    minutes = min(_MINUTES, most or _MINUTES)
    return {
        "metadata": {
            "generateName": "slurm-bridge-smoke-",
            # The job of a namespace's pool would outlast the pod.
            "annotations": {KEYS["timelimit"]: str(minutes), KEYS["pool"]: "none", **where},
        },
        "spec": {
            "schedulerName": access.policy.scheduler_names[0],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "containers": [
                {**container, "resources": container_size, "securityContext": restricted}
            ],
        },
    }


def _is_refused(pod: Pod) -> bool:
    """Waiting cannot help. Slurm may also queue a job that is over a limit by itself."""
    if not (pod.unbound and pod.waiting):
        return False
    if pod.job_ref and pod.job_ref.queue:
        return Queued(pod.job_ref.job_id, pod.job_ref.queue).outlook is Outlook.STUCK
    return pod.waiting.reason in _REFUSALS


def _why_not_finished(raw: Json) -> tuple[str, str]:
    pod, status = decode.pod(raw), raw["status"]
    if pod.waiting and _is_refused(pod):
        return f"cannot start: {pod.waiting.message}", _CHECK_THE_TENANT
    if pod.unbound and pod.waiting:
        return (
            f"is waiting: {pod.waiting.message}",
            "See docs/troubleshooting.md, or raise --timeout.",
        )
    if pod.unbound:
        return "has not been seen by the bridge.", "Start the bridge, with this `schedulerName`."
    states = (s for each in status.get("containerStatuses", ()) for s in each["state"].values())
    cause = next((state.get("reason") for state in states), None) or status.get("reason")
    text = f"is bound to {pod.node}, but has not succeeded ({cause or 'no status from kubelet'})."
    return text, "Check that node's kubelet, and that --image can be pulled and has a shell."


async def _job_is_live(access: Access, job: JobRef) -> bool:
    found = await access.queries.listing(job.job_id) if access.queries else None
    return found is not None and found.live


async def check_smoke(access: Access, image: str, seconds: float) -> AsyncIterator[Finding]:
    if (
        not Rules(access.policy.tenancy, access.namespace).allows_cluster(access.cluster)
        and access.cluster
    ):
        text = f"The namespace {access.namespace} may not use this cluster; name another with -n."
        yield Finding("smoke", "skip", text)
        return
    deadline, collection = time.monotonic() + seconds, access.path("pods", access.namespace)
    try:
        raw = await access.api.call("POST", collection, _pod(access, image))
    except RejectedError as error:
        if "slurm-bridge.local" not in str(error):  # the name of the bridge's webhooks
            raise
        yield Finding("smoke", "FAIL", f"The pod was refused: {error}", _CHECK_THE_TENANT)
        return
    path = f"{collection}/{raw['metadata']['name']}"
    try:
        while not (pod := decode.pod(raw)).stopped and time.monotonic() < deadline:
            if _is_refused(pod):
                break
            await asyncio.sleep(_POLL_SECONDS)
            raw = await access.api.call("GET", path)
        if not (pod.succeeded and (job := pod.job_ref)):
            text, fix = _why_not_finished(raw)
            yield Finding("smoke", "FAIL", f"The pod {pod.path} {text}", fix)
            return
        while (live := await _job_is_live(access, job)) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        text = f"A pod ran on {pod.node} as {job_title(None, job.job_id, job.backend)}"
        if live:
            yield Finding(
                "smoke", "FAIL", f"{text}, which has not been released.", "Read the bridge's log."
            )
        else:
            yield Finding("smoke", "ok", f"{text}, and the job was released.")
    finally:
        with contextlib.suppress(KubeError):
            await delete(access, path, raw["metadata"]["uid"])
