"""Takes a test pod all the way: to a job, to a node, to its end, and to the job's release."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from bridge.client.access import Access
from bridge.client.submit import delete
from bridge.doctor.finding import Finding
from bridge.k8s import decode
from bridge.k8s.api import Json, KubeError
from bridge.model.job import JobRef, Phase
from bridge.slurmrest import overview
from bridge.slurmrest.jobs import job_mapping
from bridge.workloads.annotations import KEYS

_POLL_SECONDS = 0.25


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
    return {
        "metadata": {
            "generateName": "slurm-bridge-smoke-",
            "annotations": {KEYS["timelimit"]: "10"},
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


def _stuck(raw: Json) -> tuple[str, str]:
    pod, status = decode.pod(raw), raw["status"]
    if pod.unbound and pod.waiting:
        return f"waits: {pod.waiting.message}", "See docs/troubleshooting.md, or raise --timeout."
    if pod.unbound:
        return "has had no word from the bridge.", "Start the bridge, with this `schedulerName`."
    states = (s for each in status.get("containerStatuses", ()) for s in each["state"].values())
    cause = next((state.get("reason") for state in states), None) or status.get("reason")
    text = f"is bound to {pod.node}, but has not succeeded ({cause or 'no word from kubelet'})."
    return text, "Check that node's kubelet, and that --image can be pulled and has a shell."


async def _is_held(access: Access, job: JobRef) -> bool:
    found = await overview.listing(access.slurm, job.job_id) if access.slurm else None
    return found is not None and job_mapping.phase(found.job_state) is not Phase.ENDED


async def check_smoke(access: Access, image: str, seconds: float) -> AsyncIterator[Finding]:
    deadline, folder = time.monotonic() + seconds, access.path("pods", access.namespace)
    raw = await access.api.call("POST", folder, _pod(access, image))
    path = f"{folder}/{raw['metadata']['name']}"
    try:
        while not (pod := decode.pod(raw)).stopped and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            raw = await access.api.call("GET", path)
        if not (pod.succeeded and (job := pod.job_ref)):
            text, mend = _stuck(raw)
            yield Finding("smoke", "FAIL", f"The pod {pod.path} {text}", mend)
            return
        while (held := await _is_held(access, job)) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        text = f"A pod ran on {pod.node} as Slurm job {job.job_id}"
        if held:
            yield Finding(
                "smoke", "FAIL", f"{text}, which is still held.", "Read the bridge's log."
            )
        else:
            yield Finding("smoke", "ok", f"{text}, and the job was released.")
    finally:
        with contextlib.suppress(KubeError):
            await delete(access, path, raw["metadata"]["uid"])
