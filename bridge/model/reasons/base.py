"""The kinds of reason."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar


@dataclass(frozen=True)
class Reason:
    """A subclass gives a `template` that names its fields, or its own `__str__`."""

    template: ClassVar[str]

    def __str__(self) -> str:
        return self.template.format_map(vars(self))


class Code(StrEnum):
    """The `reason` of a pod's PodScheduled condition. These values are released."""

    UNSCHEDULABLE = "Unschedulable"  # autoscalers buy nodes for this one, and only for it
    SCHEDULING_GATED = "SchedulingGated"
    INVALID_REQUEST = "InvalidRequest"
    NOT_ALLOWED = "NotAllowed"
    WAITING_FOR_SLURM = "WaitingForSlurm"
    REFUSED_BY_SLURM = "RefusedBySlurm"
    SLURM_UNAVAILABLE = "SlurmUnavailable"
    WAITING_FOR_NODE = "WaitingForNode"
    WAITING_FOR_GANG = "WaitingForGang"
    WAITING_FOR_CLAIM = "WaitingForClaim"
    WAITING_FOR_OWNER = "WaitingForOwner"
    UNREADABLE_RECORD = "UnreadableRecord"


class Outlook(StrEnum):
    """What a pod's wait in one cluster means for the others. These values are stored."""

    IN_LINE = "inLine"  # the cluster will run it in time, and another might be sooner
    STUCK = "stuck"  # the cluster cannot run it as things are
    NOT_READY = "notReady"  # no other cluster would run it either


_OUTLOOKS = {
    Code.WAITING_FOR_SLURM: Outlook.IN_LINE,
    Code.WAITING_FOR_NODE: Outlook.IN_LINE,
    Code.SCHEDULING_GATED: Outlook.NOT_READY,
    Code.WAITING_FOR_GANG: Outlook.NOT_READY,
    Code.WAITING_FOR_CLAIM: Outlook.NOT_READY,
    Code.WAITING_FOR_OWNER: Outlook.NOT_READY,
}


class WaitReason(Reason):
    """Why a pod is not bound. Its text is the message of the PodScheduled condition."""

    default_code: ClassVar[Code]

    @property
    def code(self) -> Code:
        return self.default_code

    @property
    def outlook(self) -> Outlook:
        return _OUTLOOKS.get(self.code, Outlook.STUCK)


class Rejection(Reason):
    """Why a node cannot take a pod. Its text completes "The node is ..."."""


class ClaimProblem(Reason):
    """Why one of a pod's volume or device claims cannot be used at present."""


class ReturnCause(Reason):
    """Why we release a job whose pods still wait. Its text is a clause."""


class Eviction(Reason):
    """Why we delete a pod. Its text is a sentence with no full stop."""

    default_state: ClassVar[str]

    @property
    def state(self) -> str:
        """Slurm's word for the job's end, or one of ours. It labels a metric."""
        return self.default_state


class Event(Reason):
    """A Kubernetes event on a pod. Its text is the event's message."""

    reason: ClassVar[str]
    warning: ClassVar[bool] = True
