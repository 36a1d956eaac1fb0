"""The events on a replica whose time limit is near. Their reasons are released."""

from dataclasses import dataclass

from bridge.model.reasons.base import Event
from bridge.model.text import timestamp


@dataclass(frozen=True)
class Rotated(Event):
    job_id: int
    stop_at: float
    reason, warning = "Rotated", False

    def __str__(self) -> str:
        return (
            f"Evicted ahead of its time limit on Slurm job {self.job_id}, which would stop it at "
            f"{timestamp(self.stop_at)}, so that the replicas are replaced one at a time."
        )


@dataclass(frozen=True)
class _Blocked(Event):
    """A subclass's template gives the cause and the fix."""

    stop_at: float
    reason = "RotationBlocked"

    def __str__(self) -> str:
        return (
            f"The pod cannot be replaced ahead of its time limit. {super().__str__()} "
            f"It will be deleted at {timestamp(self.stop_at)} in any case."
        )


class AwaitsReplacement(_Blocked):
    template = "Another replica's replacement is not ready yet; see why that pod waits."


class OnlyOneServes(_Blocked):
    template = "No other replica of its controller is ready, so nothing would serve meanwhile."


class CreatorNotAllowed(_Blocked):
    template = (
        "Its namespace charges each pod to its creator, and this pod's is unknown or has no Slurm "
        "user, so a replacement could not start. Run `kubectl rollout restart` on its workload."
    )


class InGang(_Blocked):
    template = "It shares a Slurm job with its gang, so a replacement would end at the same time."


@dataclass(frozen=True)
class EvictionRefused(_Blocked):
    error: str
    template = (
        "Its eviction failed: {error}. Check that one PodDisruptionBudget at most selects the pod, "
        "and that it allows a disruption."
    )


@dataclass(frozen=True)
class EvictionForbidden(_Blocked):
    error: str
    template = (
        "Its eviction was rejected: {error}. Ask the admin to check that the bridge's role has "
        "`create` on pods/eviction."
    )
