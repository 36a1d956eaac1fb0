"""Why a pod waits in its pool, is kept out of it, or must leave it."""

from dataclasses import dataclass

from bridge.model.reasons.base import Code, Event, Eviction, Outlook, Reason, WaitReason
from bridge.model.text import timestamp


@dataclass(frozen=True)
class PoolFull(WaitReason):
    """It names no job, since thousands may wait, and each change would be a write to all."""

    pool: str
    default_code = Code.WAITING_FOR_SLURM
    template = (
        "No job of the pool {pool} has room for the pod. The pool asks Slurm for more, and its "
        "pods are served in turn."
    )


@dataclass(frozen=True)
class PoolCannotGrow(WaitReason):
    pool: str
    cause: WaitReason
    template = "No job of the pool {pool} has room for the pod. {cause}"

    @property
    def code(self) -> Code:
        return self.cause.code

    @property
    def outlook(self) -> Outlook:
        return self.cause.outlook


class JobsUnused(WaitReason):
    default_code = Code.WAITING_FOR_SLURM
    template = (
        "Its latest Slurm job ended before it took a pod, or got a node that the pod cannot use. "
        "Another will be requested."
    )


class NoRoomInKubernetes(WaitReason):
    default_code = Code.UNSCHEDULABLE
    template = (
        "Each node that suits the pod is at kubelet's maxPods, or other pods have its CPUs or its "
        "memory, though Slurm counts them as free."
    )


class InGang(Reason):
    template = "it is in a gang"


class AsksForDevices(Reason):
    template = "it asks for devices"


class AsksForWholeNode(Reason):
    template = "it asks for a whole node"


@dataclass(frozen=True)
class SizesItsJob(Reason):
    annotation: str
    template = "the annotation {annotation} asks for something that pods cannot share"


@dataclass(frozen=True)
class NotPooled(Event):
    pool: str
    cause: Reason
    reason, warning = "NotPooled", False
    template = "The pod does not join the pool {pool}, since {cause}. It gets a separate Slurm job."


@dataclass(frozen=True)
class OwnLimitReached(Eviction):
    end_time: int
    default_state = "TIMEOUT"

    def __str__(self) -> str:
        return f"It reached its time limit at {timestamp(self.end_time)}"
