"""Why a pod does not wait in one of several clusters, and why a node serves none."""

from dataclasses import dataclass

from bridge.formats.names import CLUSTER_LABEL
from bridge.model.reasons.base import Code, Event, Rejection, WaitReason


@dataclass(frozen=True)
class Withdrawn(WaitReason):
    job_id: int
    default_code = Code.WAITING_FOR_SLURM
    template = "Slurm job {job_id} was cancelled, so the pod no longer waits in this cluster."


@dataclass(frozen=True)
class JobLeftBehind(Event):
    cluster: str
    job_id: int
    reason = "SlurmJobLeftBehind"
    template = (
        "The pod had Slurm job {job_id} in the cluster {cluster}, which this bridge no longer "
        "serves. Cancel the job there, or it may hold nodes for nothing."
    )


@dataclass(frozen=True)
class InSeveralClusters(Rejection):
    clusters: tuple[str, ...]

    def __str__(self) -> str:
        return f"known in the clusters {' and '.join(self.clusters)}, with no label {CLUSTER_LABEL}"


@dataclass(frozen=True)
class InUnknownCluster(Rejection):
    cluster: str
    template = "labelled for the cluster {cluster}, which the bridge does not serve"
