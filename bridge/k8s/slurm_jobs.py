"""Reads and writes SlurmJob objects."""

import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, cast

from bridge.formats import slurm_jobs
from bridge.formats.names import CLUSTER_LABEL
from bridge.formats.slurm_jobs import API_PATH, INSTANCE_LABEL, RESOURCE, StatusV1
from bridge.k8s.api import JSON, MERGE, METADATA_LIST, Api, Json
from bridge.model.native_job import TASK_STATES, NativeJob
from bridge.model.text import printable, shortened, timestamp

_MAX_NAME, _MAX_TEXT = 128, 1024
_MAX_NUMBER = 2**53  # what every client of Kubernetes can read


@dataclass(frozen=True, slots=True)
class SlurmJob:
    """All that is cached of an object, since there can be tens of thousands."""

    namespace: str
    name: str
    uid: str
    version: int
    instance: str | None
    cluster: str
    digest: int  # of its status


def digest_of(status: object) -> int:
    return hash(json.dumps(status, sort_keys=True))


def slurm_job(raw: Json) -> SlurmJob:
    meta = raw["metadata"]
    labels = meta.get("labels") or {}
    return SlurmJob(
        meta["namespace"], meta["name"], meta["uid"], int(meta["resourceVersion"]),
        labels.get(INSTANCE_LABEL), labels.get(CLUSTER_LABEL, ""), digest_of(raw.get("status")),
    )  # fmt: skip


def _text(text: str, limit: int = _MAX_TEXT) -> str:
    """A user chooses a job's name, and `kubectl describe` prints it to others' terminals."""
    return printable(shortened(text, limit))


def _time(at: int | None) -> str | None:
    return timestamp(at) if at else None


def status_of(job: NativeJob) -> StatusV1:
    fields = {
        "jobId": job.spelt_id,
        "cluster": job.cluster,
        "backend": job.backend,
        "jobName": _text(job.name, _MAX_NAME),
        "user": _text(job.user),
        "account": _text(job.account),
        "partition": _text(job.partition),
        "state": job.state,
        "ended": not job.live,
        "reason": _text(job.reason),
        "nodes": _text(job.nodes),
        "nodeCount": min(job.node_count, _MAX_NUMBER),
        "cpus": min(job.cpus, _MAX_NUMBER),
        "gpus": min(job.gpus, _MAX_NUMBER),
        "submitTime": _time(job.submit_time),
        "startTime": _time(job.start_time),
        "endTime": _time(job.end_time),
        "exitCode": job.exit_code,
        "signal": job.signal,
        "tasks": job.tasks and dict(job.tasks),
        "taskSummary": job.task_summary,
        "output": job.output if _text(job.output) == job.output else None,  # never another's path
        "outputNode": job.output_node,
    }
    return cast("StatusV1", {k: value for k, value in fields.items() if value not in (None, "")})


def native_job(raw: Json) -> NativeJob | None:
    """The schema has checked the types. None for an object that the bridge did not make."""
    status: StatusV1 = raw.get("status", {})
    if (job_id := slurm_jobs.job_id_in(raw["metadata"]["name"])) is None or "state" not in status:
        return None

    def at(text: str | None) -> int | None:
        return int(datetime.fromisoformat(text.upper()).timestamp()) if text else None

    tasks = status.get("tasks")
    return NativeJob(
        cluster=status.get("cluster", ""),
        backend="flux" if status.get("backend") == "flux" else "",
        id=job_id,
        name=status.get("jobName", ""),
        user=status.get("user", ""),
        account=status.get("account", ""),
        partition=status.get("partition", ""),
        state=status["state"],
        live=not status.get("ended"),
        reason=status.get("reason", ""),
        nodes=status.get("nodes", ""),
        node_count=status.get("nodeCount", 0),
        cpus=status.get("cpus", 0),
        gpus=status.get("gpus", 0),
        submit_time=at(status.get("submitTime")),
        start_time=at(status.get("startTime")),
        end_time=at(status.get("endTime")),
        exit_code=status.get("exitCode"),
        signal=status.get("signal"),
        tasks={state: tasks.get(state, 0) for state in TASK_STATES} if tasks else None,
        output=status.get("output", ""),
        output_node=status.get("outputNode", ""),
    )


def path_of(namespace: str, name: str = "") -> str:
    """With no `namespace`, of all."""
    scope = namespace and f"/namespaces/{namespace}"
    return f"{API_PATH}{scope}/{RESOURCE}{name and '/'}{name}"


def selector_of(instance: str, clusters: Sequence[str] = ()) -> dict[str, str]:
    some = f",{CLUSTER_LABEL} in ({','.join(clusters)})" if clusters else ""
    return {"labelSelector": f"{INSTANCE_LABEL}={instance}{some}"}


async def listed(
    api: Api, namespace: str, query: dict[str, str], *, metadata_only: bool = False
) -> AsyncIterator[Json]:
    accept = METADATA_LIST if metadata_only else JSON
    async for page in api.pages(path_of(namespace), query, accept):
        for raw in page["items"]:
            yield raw


async def create(api: Api, namespace: str, instance: str, job: NativeJob) -> SlurmJob:
    name = slurm_jobs.object_name(job.cluster, job.id)
    body = {
        "apiVersion": slurm_jobs.API_VERSION,
        "kind": slurm_jobs.KIND,
        "metadata": {"name": name, "labels": slurm_jobs.labels(instance, job.cluster)},
        "status": status_of(job),
    }
    return slurm_job(await api.call("POST", path_of(namespace), body))


async def update(api: Api, known: SlurmJob, instance: str, job: NativeJob) -> SlurmJob:
    """It leaves others' labels and annotations alone."""
    labels: dict[str, Any] = {CLUSTER_LABEL: None, **slurm_jobs.labels(instance, job.cluster)}
    status = {**dict.fromkeys(StatusV1.__annotations__), **status_of(job)}
    body = {"metadata": {"uid": known.uid, "labels": labels}, "status": status}
    path = path_of(known.namespace, known.name)
    return slurm_job(await api.call("PATCH", path, body, content_type=MERGE))


async def delete(api: Api, known: SlurmJob) -> None:
    body = {"preconditions": {"uid": known.uid}}
    await api.call("DELETE", path_of(known.namespace, known.name), body)
