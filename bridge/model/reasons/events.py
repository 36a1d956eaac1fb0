"""The events on a pod, other than for waiting and for eviction. Their reasons are released."""

from dataclasses import dataclass

from bridge.formats.names import JOB_CONDITION
from bridge.formats.versions import Unreadable
from bridge.model.reasons.base import Event, Reason, Rejection, ReturnCause
from bridge.model.text import minute


@dataclass(frozen=True)
class _OfJob(Event):
    job_id: int


@dataclass(frozen=True)
class Scheduled(_OfJob):
    node: str
    end_time: int | None
    pool: str | None = None
    reason, warning = "Scheduled", False

    def __str__(self) -> str:
        end = f"ends at {minute(self.end_time)}" if self.end_time else "has no time limit"
        pool = f" of the pool {self.pool}" if self.pool else ""
        return f"Bound to {self.node} on Slurm job {self.job_id}{pool}, which {end}."


@dataclass(frozen=True)
class AnnotationIgnored(Event):
    explanation: str
    reason = "AnnotationIgnored"
    template = "{explanation}"


class EditTooLate(_OfJob):
    reason = "EditTooLate"
    template = (
        "Slurm job {job_id} had started, so the latest edit does not apply to it, "
        "unless it is of the time limit."
    )


@dataclass(frozen=True)
class JobReturned(_OfJob):
    cause: ReturnCause
    reason, warning = "SlurmJobReturned", False
    template = "Released Slurm job {job_id}: {cause}."


@dataclass(frozen=True)
class GresHasNoIndex(Event):
    node: str
    rejection: Rejection
    reason = "GresHasNoIndex"
    template = "{node} is {rejection}. slurm-bridge chose among the free ones."


class PlaceNotTaken(_OfJob):
    reason = "PlaceNotTaken"
    template = (
        "The gang's Slurm job {job_id} has room for a missing member, but this pod does not "
        "replace that member or does not fit there. The pod gets a job of its own."
    )


@dataclass(frozen=True)
class JobShrunk(_OfJob):
    nodes: tuple[str, ...]
    reason, warning = "SlurmJobShrunk", False

    def __str__(self) -> str:
        more = f" and {len(self.nodes[3:])} more" if self.nodes[3:] else ""
        listed = ", ".join(self.nodes[:3]) + more
        return f"Slurm job {self.job_id} released {listed}, which the gang no longer needs."


@dataclass(frozen=True)
class ShrinkRefused(_OfJob):
    error: str
    reason = "SlurmJobNotShrunk"
    template = "Slurm job {job_id} keeps nodes that the gang no longer needs: {error}."


class LargerThanJob(_OfJob):
    reason = "LargerThanSlurmJob"
    template = "The pods of Slurm job {job_id} now ask for more of this node than it was granted."


class NoJob(Event):
    reason = "NoSlurmJob"
    template = "The pod was put on its node without slurm-bridge, and has no Slurm job."


class PodDoesNotStop(_OfJob):
    reason = "PodDoesNotStop"
    template = "The pod does not stop. Its node is drained in Slurm, and job {job_id} is released."


# The recovery of a job that Slurm has lost


class JobLost(_OfJob):
    reason = "SlurmJobUnknown"
    template = "Slurm no longer knows job {job_id}. The pod runs on; a new job is sought."


class NodesMissing(Reason):
    template = "Slurm does not have all of its nodes"


class NoSingleJob(Reason):
    template = "no one job can ask for what its pods have on each node"


class LastJobEnded(Reason):
    template = "the last one ended"


@dataclass(frozen=True)
class JobNotRecovered(_OfJob):
    cause: Reason | Exception
    reason = "SlurmJobUnknown"

    def __str__(self) -> str:
        cause = str(self.cause).rstrip(".")
        return f"No job can take the place of Slurm job {self.job_id} yet: {cause}."


class JobRecovered(_OfJob):
    reason, warning = "SlurmJobRestored", False
    template = "Slurm job {job_id} now holds the pod's node, in place of the job that was lost."


# Records that this release cannot read


class UnreadableRecord(Event):
    reason = "UnreadableRecord"


@dataclass(frozen=True)
class UnreadableCondition(UnreadableRecord):
    pod: str
    why: Unreadable

    def __str__(self) -> str:
        return (
            f"The condition {JOB_CONDITION} of the pod {self.pod} {self.why}, so this release "
            "leaves the pod and its group alone. Run the release that wrote it, or delete that "
            "pod and create it again."
        )


@dataclass(frozen=True)
class UnknownCluster(UnreadableRecord):
    pod: str
    cluster: str

    def __str__(self) -> str:
        cluster = f"the cluster {self.cluster}" if self.cluster else "a cluster with no name"
        return (
            f"The job of the pod {self.pod} is in {cluster}, which this bridge does not serve, so "
            "it leaves the pod and its group alone. Run a bridge that serves that cluster, or "
            "delete that pod and create it again."
        )


@dataclass(frozen=True)
class UnreadableComment(UnreadableRecord):
    job_id: int
    why: Unreadable
    template = (
        "The admin_comment of Slurm job {job_id} {why}, so this release leaves the job and its "
        "pods alone. Run the release that wrote it, or delete the pods and cancel the job."
    )
