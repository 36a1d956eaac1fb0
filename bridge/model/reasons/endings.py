"""Why a job ended, why we release one early, and why we delete a pod."""

from collections.abc import Mapping
from dataclasses import dataclass

from bridge.model.reasons.base import Eviction, Rejection, ReturnCause
from bridge.model.reasons.rejections import listed
from bridge.model.text import timestamp

_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node or its partition",
    "BOOT_FAIL": "lost its node",
    "DEADLINE": "reached its deadline",
    "SUSPENDED": "was suspended",
    "PENDING": "was put back in the queue",
}


def disruption_reason(state: str) -> str:
    """Of the DisruptionTarget condition and its event, such as SlurmJobNodeFail."""
    return f"SlurmJob{state.title().replace('_', '')}"


# Why we release a job whose pods still wait


@dataclass(frozen=True)
class NodesUnfit(ReturnCause):
    rejections: Mapping[str, Rejection]

    def __str__(self) -> str:
        return listed(self.rejections)


@dataclass(frozen=True)
class JobStopped(ReturnCause):
    state: str

    def __str__(self) -> str:
        return f"it {_ENDINGS.get(self.state, 'ended')}"


class JobAboutToEnd(ReturnCause):
    template = "it is about to end"


class PodsChanged(ReturnCause):
    template = "the pods have changed, and no longer fit it"


class GangLostMember(ReturnCause):
    template = "the gang is no longer whole"


class GangGrew(ReturnCause):
    template = "the gang has grown"


class GangShrank(ReturnCause):
    template = "the gang has shrunk"


class JobUnusable(ReturnCause):
    template = "its pods could not use it if it started"


class NoLongerAllowed(ReturnCause):
    template = "it has something that the namespace may no longer use"


class UpdateImpossible(ReturnCause):
    template = "the request has changed in a way that needs a new job"


# Why we delete a pod


@dataclass(frozen=True)
class JobEnded(Eviction):
    job_id: int
    job_state: str
    note: str = ""

    @property
    def state(self) -> str:
        return self.job_state

    def __str__(self) -> str:
        why = ": ".join(filter(None, (self.state, self.note)))
        return f"Slurm job {self.job_id} {_ENDINGS.get(self.state, 'ended')} ({why})"


@dataclass(frozen=True)
class JobEnding(Eviction):
    job_id: int
    end_time: int
    preempted: bool

    @property
    def state(self) -> str:
        return "PREEMPTED" if self.preempted else "TIMEOUT"

    def __str__(self) -> str:
        cause = "is being preempted, and ends" if self.preempted else "reaches its time limit"
        return f"Slurm job {self.job_id} {cause} at {timestamp(self.end_time)}"


@dataclass(frozen=True)
class JobMoved(Eviction):
    job_id: int
    default_state = "REQUEUED"
    template = "Slurm job {job_id} now runs on other nodes"


@dataclass(frozen=True)
class GangNotBound(Eviction):
    job_id: int
    default_state = "RETURNED"
    template = "Another pod of its gang could not be bound, and Slurm job {job_id} is released"


@dataclass(frozen=True)
class Outgrown(Eviction):
    job_id: int
    default_state = "OUTGROWN"
    template = "It was resized to more than Slurm job {job_id} was granted"


class Displaced(Eviction):
    default_state = "DISPLACED"
    template = "Slurm lost the pod's job, and has given its place to another"


class Bypassed(Eviction):
    default_state = "BYPASSED"
    template = "It bypasses Slurm by setting nodeName, where a nodeSelector would not"
