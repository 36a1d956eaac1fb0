"""The part of an instance's configuration that we read: its queues' durations, above all."""

import math
import re

from pydantic import AliasPath, BaseModel, Field

from bridge.flux.eventlog import DEFAULT_QUEUE
from bridge.model.limits import TIME, Limit, Limits, PartitionLimits

_UNIT_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_MOST, _DEFAULT = "policy.limits.duration", "policy.jobspec.defaults.system.duration"


def _minutes(durations: list[str | float | None]) -> int | None:
    """The first that is set counts, and one of 0 means none."""
    text = str(next((each for each in durations if each is not None), ""))
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]*)?)(ms|[smhd]?)", text)  # RFC 23
    seconds = float(match[1]) * _UNIT_SECONDS[match[2]] if match else 0
    return int(seconds // 60) if 0 < seconds < math.inf else None


class _Policy(BaseModel):
    most: str | float | None = Field(None, validation_alias=AliasPath(*_MOST.split(".")))
    default: str | float | None = Field(None, validation_alias=AliasPath(*_DEFAULT.split(".")))
    parent: str | None = None


class Config(_Policy):
    queues: dict[str, _Policy] = {}
    allow_guests: bool = Field(
        False, validation_alias=AliasPath("exec", "testexec", "allow-guests")
    )

    def _levels(self, name: str) -> tuple[_Policy, ...]:
        own = self.queues.get(name, self)
        return own, self.queues.get(own.parent or "", self), self

    def max_minutes(self, name: str) -> int | None:
        return _minutes([each.most for each in self._levels(name)])

    def _of_queue(self, name: str) -> PartitionLimits:
        default = _minutes([each.default for each in self._levels(name)])
        limits = (
            None if minutes is None else Limit(key, TIME, minutes, f"the queue {name}")
            for key, minutes in ((_MOST, self.max_minutes(name)), (_DEFAULT, default))
        )
        return PartitionLimits(next(limits), next(limits))

    @property
    def limits(self) -> Limits:
        """flux-accounting has limits too, which are not read."""
        return Limits(partitions={n: self._of_queue(n) for n in self.queues or [DEFAULT_QUEUE]})
