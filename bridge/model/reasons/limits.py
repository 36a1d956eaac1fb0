"""The limits that keep a job from starting. Each text is a clause with no brackets."""

import math
from dataclasses import dataclass

from bridge.model.limits import JOBS, TIME, Limit
from bridge.model.reasons.base import Reason
from bridge.model.text import counted, duration

_NOUNS = {"cpu": "CPU", "node": "node", "gres/gpu": "GPU", JOBS: "job"}


def _amount(limit: Limit, count: float) -> str:
    if math.isinf(count):
        return "unlimited time"
    if limit.resource == TIME:
        return duration(int(count))
    noun = _NOUNS.get(limit.resource)
    if limit.counts_minutes:
        return f"{int(count)} {noun or limit.resource}-minutes"
    if limit.resource == "mem":
        return f"{int(count)} MiB"
    return counted(int(count), noun) if noun else f"{int(count)} of {limit.resource}"


def stated(limit: Limit) -> str:
    return f"{limit.source} is {_amount(limit, limit.value)}"


class Obstacle(Reason):
    """A limit that keeps a job from starting."""


@dataclass(frozen=True)
class OverLimit(Obstacle):
    """The job is outside a limit by itself."""

    limit: Limit
    asked: float | None
    default: Limit | None = None  # it gave the job its time limit
    by_slurm: bool = False  # Slurm says so, and may have rounded the request up
    is_sure: bool = True  # Slurm is known to enforce it

    @property
    def proviso(self) -> str:
        return "" if self.is_sure else " if Slurm enforces that"

    @property
    def comparison(self) -> str:
        limit, asked = self.limit, self.asked
        if asked is None:
            return f"Slurm counts it as outside a limit, and {stated(limit)}"
        what = f"it asks for {_amount(limit, asked)}"
        if self.default:
            what = f"it gets {_amount(limit, asked)} from {self.default.source}"
        elif self.by_slurm and asked <= limit.value and limit.name != "MinTRES":
            what += ", which Slurm counts as more"
        return f"{what}, but {stated(limit)}"

    def __str__(self) -> str:
        return f"{self.comparison}, so waiting cannot help{self.proviso}"


@dataclass(frozen=True)
class LimitInUse(Obstacle):
    """Other jobs have taken so much of a limit that this one does not fit."""

    limits: tuple[Limit, ...]  # any of them
    asked: float | None
    is_budget: bool = False  # the end of a job gives nothing back

    def __str__(self) -> str:
        first, values = self.limits[0], " and ".join(map(stated, self.limits[:3]))
        if self.is_budget:
            return (
                f"{values}, and too little is left, so it waits until the usage decays or is reset"
            )
        counts = self.asked and first.resource != JOBS
        asked = f"it asks for {_amount(first, self.asked or 0)}, " if counts else ""
        return f"{asked}{values}, and other jobs leave too little, so it can start when some end"


class BehindOldReplicas(Reason):
    """Sentences that follow a reason for waiting."""

    template = (
        "The rolling update waits behind its own old replicas, which count towards that limit. "
        "With `maxUnavailable: 0`, which is the default below 4 replicas, none of them stops until "
        "this pod is ready, so it stalls for good. Set `maxUnavailable: 1` and `maxSurge: 0` in "
        "the Deployment's strategy, or ask the admin to raise the limit."
    )
