"""Why the pods of a script with --begin or --dependency wait. Each begins as squeue's would."""

from dataclasses import dataclass

from bridge.formats.dependency_record import Condition, Record
from bridge.formats.versions import Unreadable
from bridge.model.reasons.base import Reason
from bridge.model.reasons.waiting import Gated
from bridge.model.text import shortened, timestamp

_MAX_DEPENDENCY = 300


@dataclass(frozen=True)
class Deferred(Gated):
    """The pod's annotation holds the text of one of the reasons below."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class NotDue(Reason):
    record: Record

    def __str__(self) -> str:
        begin = timestamp(self.record.begin)
        if not self.record.conditions:
            return f"BeginTime: no Slurm job until {begin}."
        dependency = shortened(self.record.dependency, _MAX_DEPENDENCY)
        also = f", and not before {begin}" if self.record.begin else ""
        return f"Dependency: no Slurm job until {dependency} is met{also}."


@dataclass(frozen=True)
class NeverSatisfied(Reason):
    condition: Condition
    cause: str  # a clause

    def __str__(self) -> str:
        return (
            f"DependencyNeverSatisfied: {self.condition} cannot be met, since {self.cause}. "
            "Cancel the job, and submit it again."
        )


@dataclass(frozen=True)
class DependencyUnreadable(Reason):
    why: Unreadable
    template = "Dependency: no Slurm job, since the Job's record of what it waits for {why}."
