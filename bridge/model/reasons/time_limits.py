"""The events about a running pod's time limit."""

from dataclasses import dataclass

from bridge.formats.names import JOB_ANNOTATION_PREFIX
from bridge.model.limits import Limit
from bridge.model.reasons.base import Event, Reason
from bridge.model.text import duration, minute

_ANNOTATION = f"{JOB_ANNOTATION_PREFIX}timelimit"


@dataclass(frozen=True)
class TimeLimitChanged(Event):
    end_time: int | None
    by_edit: bool
    reason, warning = "TimeLimitChanged", False

    def __str__(self) -> str:
        end = f"ends at {minute(self.end_time)}" if self.end_time else "has no time limit"
        cause = f"an edit of {_ANNOTATION}" if self.by_edit else "a change in Slurm"
        return f"After {cause}, the pod {end}."


@dataclass(frozen=True)
class TimeLimitNear(Event):
    stop_at: int
    may_extend: bool
    reason = "TimeLimitNear"

    def __str__(self) -> str:
        fix = f"raise the annotation {_ANNOTATION}" if self.may_extend else "ask the admin"
        return (
            f"The pod is near its time limit, and will be deleted at {minute(self.stop_at)}. "
            f"For more time, {fix}."
        )


@dataclass(frozen=True)
class TimeLimitNotChanged(Event):
    minutes: int
    cause: Reason | str
    will_retry: bool = False
    reason = "TimeLimitNotChanged"

    def __str__(self) -> str:
        wanted = duration(self.minutes) if self.minutes else "unlimited"
        verb = "has not become" if self.will_retry else "cannot become"
        later = " It will be tried again." * self.will_retry
        return f"The time limit {verb} {wanted}: {str(self.cause).rstrip('.')}.{later}"


@dataclass(frozen=True)
class MayNotExtend(Reason):
    namespace: str
    setting: str
    template = (
        "the namespace {namespace} may not raise that of a running pod. "
        "The admin can allow it with the setting `{setting}.extend`"
    )


@dataclass(frozen=True)
class OverTenantsMaximum(Reason):
    most: int
    setting: str

    def __str__(self) -> str:
        return f"the setting `{self.setting}.max` is {duration(self.most)}"


@dataclass(frozen=True)
class PoolJobEndsSooner(Reason):
    stop_at: int

    def __str__(self) -> str:
        return f"the pod shares a job of its pool, whose pods stop at {minute(self.stop_at)}"


@dataclass(frozen=True)
class OnlySlurmCounts(Reason):
    limit: Limit

    def __str__(self) -> str:
        return (
            f"{self.limit.source} applies, and Slurm does not say how much of that the job may "
            "still use. An admin can raise the time limit with scontrol"
        )


class LimitsHidden(Reason):
    template = "Slurm does not show the bridge the limits that apply to the job"


class ChangeIgnored(Reason):
    template = "Slurm took the update, but the job kept another limit"
