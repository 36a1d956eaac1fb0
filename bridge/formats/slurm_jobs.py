"""The SlurmJob objects that show native jobs in Kubernetes. manifests/crds has their schema."""

import re
import zlib
from typing import TypedDict

from bridge.formats.names import CLUSTER_LABEL

API_VERSION, KIND, RESOURCE = "slurm-bridge.internal/v1", "SlurmJob", "slurmjobs"
API_PATH = f"/apis/{API_VERSION}"
INSTANCE_LABEL = "slurm-bridge/instance"


class StatusV1(TypedDict, total=False):
    """A key with no value is left out. Times are in RFC 3339."""

    jobId: str  # as the back end spells it
    cluster: str
    backend: str
    jobName: str
    user: str
    account: str
    partition: str
    state: str
    ended: bool
    reason: str
    nodes: str
    nodeCount: int
    cpus: int
    gpus: int
    submitTime: str
    startTime: str
    endTime: str
    exitCode: int
    signal: int
    tasks: dict[str, int]
    taskSummary: str
    output: str
    outputNode: str


def object_name(cluster: str, job_id: int) -> str:
    """Flux's own spelling of an id has capitals, which a name cannot have."""
    if (plain := re.sub(r"[._]", "-", cluster)) != cluster:
        plain += f"-{zlib.crc32(cluster.encode()):08x}"
    return f"{plain}-{job_id}" if cluster else str(job_id)


def job_id_in(name: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"(?:.*-)?([0-9]{1,20})", name)) else None


def labels(instance: str, cluster: str) -> dict[str, str]:
    return {INSTANCE_LABEL: instance, **({CLUSTER_LABEL: cluster} if cluster else {})}
