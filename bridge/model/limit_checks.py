"""Finds the limit that keeps a job from starting, and tells whether waiting can help."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import Self

from bridge.formats.job_spec import JobSpec, split_spec
from bridge.model.inventory import Machine
from bridge.model.job import Component, Job
from bridge.model.limits import JOBS, TIME, Charge, Limit, Limits
from bridge.model.reasons.limits import LimitInUse, Obstacle, OverLimit
from bridge.model.resources import Size

# The words of Slurm's reason that tell which limit it means. In each list the first match counts.
_KINDS = (
    ("Submit", "SubmitJobs"), ("Jobs", "Jobs"), ("Wall", "Wall"), ("RunMin", "TRESRunMins"),
    ("Minutes", "TRESMins"), ("", "TRES"),
)  # fmt: skip
_RESOURCES = (
    ("Cpu", "cpu"), ("CPU", "cpu"), ("Mem", "mem"), ("GRES", "gres/"), ("License", "license/"),
    ("Billing", "billing"), ("Energy", "energy"), ("BB", "bb/"), ("Node", "node"), ("", ""),
)  # fmt: skip
_REASON = re.compile(
    r"(?P<holder>QOS|Assoc|)(?P<scope>Grp|Max|Min)(?P<what>.*?)"
    r"(?:PerJob|(?P<per>PerUser|PerAccount|PerNode))?(?:Limit)?"
)
_ITEM = re.compile(
    r"(?:gres/)?(?P<name>[^:=]+)(?::(?P<type>[^:=]*[^\d:=][^:=]*))?(?:[:=](?P<n>\d+))?"
)


def _counts(prefix: str, items: object) -> Counter[str]:
    """From a list as sbatch takes it. A GRES of some type counts under both of its names."""
    counts = Counter[str]()
    for match in filter(None, map(_ITEM.fullmatch, str(items or "").split(","))):
        for name in {match["name"], ":".join(filter(None, match.group("name", "type")))}:
            counts[f"{prefix}/{name}"] += int(match["n"] or 1)
    return counts


@dataclass(frozen=True, slots=True, kw_only=True)
class Ask:
    """What one component of a job asks for. Each amount is the least that Slurm could charge."""

    charge: Charge
    partition: str  # may be a comma list, as may the QOS
    minutes: int | None  # 0 is no limit, and None the default
    per_node: Mapping[str, int] = field(default_factory=dict)  # by TRES
    total: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, spec: JobSpec, machines: Iterable[Machine]) -> Self:
        part, partition = Component.of(spec), str(spec.get("partition", ""))
        each = _counts("gres", spec.get("gres"))
        each.update(cpu=part.size.cpus, mem=part.size.memory_mib)
        times = part.members if part.packed else part.nodes
        total = Counter({name: count * times for name, count in each.items()})
        total.update(_counts("license", spec.get("licenses")), node=part.nodes)
        if spec.get("sharing") == "node":
            sizes = (one.size.cpus for one in machines if one.serves(partition.split(",")))
            each["cpu"] = max(each["cpu"], min(sizes, default=0))
            total["cpu"] = max(total["cpu"], each["cpu"] * part.nodes)
        minutes = spec.get("time_limit")
        return cls(
            charge=Charge(*(str(spec.get(key, "")) for key in ("user", "account", "qos"))),
            partition=partition,
            minutes=minutes if isinstance(minutes, int) else None,
            per_node=each,
            total=total,
        )

    def amount(self, limit: Limit) -> float | None:
        """How much of it this alone takes. None if that cannot be told."""
        if limit.resource == JOBS:
            return 1
        minutes = float("inf") if self.minutes == 0 else self.minutes
        if limit.resource == TIME:
            return minutes
        counts = self.per_node if limit.name.endswith("PerNode") else self.total
        count = counts.get(limit.resource, 0 if "/" in limit.resource else None)
        return (minutes and count * minutes) if count and limit.counts_minutes else count

    def choices(self) -> Iterator[tuple[Charge, str]]:
        for qos, partition in product(self.charge.qos.split(","), self.partition.split(",")):
            yield replace(self.charge, qos=qos), partition


def asks_of(spec: JobSpec, machines: Mapping[str, Machine], job: Job | None = None) -> list[Ask]:
    """With a `job`, Slurm's own choices take the place of the defaults."""
    asks = [Ask.of(each, machines.values()) for each in split_spec(spec)]
    if job is None:
        return asks
    asks = [replace(each, charge=job.charge, minutes=job.time_limit) for each in asks]
    for number, shares in enumerate(job.components.values() or filter(None, [job.shares])):
        size = Size.total(shares.values())
        granted = {"cpu": size.cpus, "mem": size.memory_mib, "node": len(shares)}
        asks[number] = replace(asks[number], total={**asks[number].total, **granted})
    return asks if len(asks) > 1 else [replace(asks[0], partition=job.partition)]


def _is_budget(limit: Limit) -> bool:
    """Slurm may start a job that asks for more than is left of it, and end that when it is used."""
    return limit.name in ("GrpWall", "GrpTRESMins")


def _over(limit: Limit, ask: Ask, asks: Sequence[Ask]) -> OverLimit | None:
    if limit.name == "MinTRES" or _is_budget(limit):
        return None
    together = limit.is_shared and not any(each.partition != ask.partition for each in asks)
    amount = sum(each.amount(limit) or 0 for each in (asks if together else [ask]))
    return OverLimit(limit, amount) if amount > limit.value else None


def _over_in(
    limits: Limits, ask: Ask, asks: Sequence[Ask], choice: tuple[Charge, str], *, on_time: bool
) -> OverLimit | None:
    charge, partition = choice
    default = limits.default_time(charge, partition) if ask.minutes is None else None
    timed = replace(ask, minutes=default.value) if default else ask
    applying = limits.applying(charge, partition)
    counted = (e for e in applying if not on_time or e.resource == TIME or e.counts_minutes)
    overs = (_over(limit, timed, asks) for limit in counted)
    if (found := next(filter(None, overs), None)) is None:
        return None
    is_sure = limits.enforced is not None or found.limit.name == "MaxTime"
    return replace(
        found, default=default if found.limit.resource == TIME else None, is_sure=is_sure
    )


def over_limit(limits: Limits, asks: Sequence[Ask], *, on_time: bool = False) -> OverLimit | None:
    """A limit that the job is over by itself, whichever of its partitions and QOS it takes.

    With `on_time`, only those count that its time limit bears on.
    """
    for ask in asks:
        if all(found := [_over_in(limits, ask, asks, c, on_time=on_time) for c in ask.choices()]):
            return found[0]
    return None


def _applying(limits: Limits, asks: Sequence[Ask]) -> Iterator[tuple[Limit, Ask]]:
    for ask in asks:
        for choice in ask.choices():
            yield from ((limit, ask) for limit in limits.applying(*choice))


def is_named_by(reason: str, limit: Limit) -> bool:
    """Whether one of Slurm's reasons, such as QOSMaxCpuPerUserLimit, could mean this limit."""
    if (match := _REASON.fullmatch(reason.removesuffix("NotSatisfied"))) is None:
        return False
    what = match["what"].replace("SubmitJob", "Submit")
    kind = next(name for word, name in _KINDS if word in what)
    resource = next(name for word, name in _RESOURCES if word in what)
    return (
        limit.name == f"{match['scope']}{kind}{match['per'] or ''}"
        and limit.resource.startswith(resource)
        and limit.holder.startswith("the QOS ") == (match["holder"] != "Assoc")
    )


def _obstacle(found: Iterable[tuple[Limit, Ask]]) -> Obstacle | None:
    """Slurm does not say which account's group limit it means, so each is named."""
    taken = {limit: amount for limit, ask in found if (amount := ask.amount(limit)) != 0}
    if (first := next(iter(taken), None)) is None:
        return None
    if not first.is_shared:
        return OverLimit(first, taken[first], by_slurm=True)
    return LimitInUse((*taken,), taken[first], is_budget=_is_budget(first))


def _named_by(reason: str, limits: Limits, asks: Sequence[Ask]) -> Iterator[tuple[Limit, Ask]]:
    """The reason may be from before an edit, or concern only one of the partitions or QOS."""
    for ask in asks:
        by_choice = [
            [each for each in limits.applying(*choice) if is_named_by(reason, each)]
            for choice in ask.choices()
        ]
        for limit in chain.from_iterable(by_choice):
            is_within = limit.resource == TIME and 0 < (ask.minutes or 0) <= limit.value
            if limit.is_shared or (all(by_choice) and not is_within):
                yield limit, ask


def may_be_lifted(over: OverLimit, limits: Limits, asks: Sequence[Ask]) -> bool:
    """A QOS's flag PartitionTimeLimit counts even where no limit is enforced, and none is read."""
    is_unread = not limits.has_accounting and any(each.charge.qos for each in asks)
    return is_unread and over.limit.name == "MaxTime"


def pending_for(limits: Limits, asks: Sequence[Ask], reason: str) -> Obstacle | None:
    """Slurm checks most limits only once nodes are free, so its reason may be any."""
    named = _obstacle(_named_by(reason, limits, asks))
    over = over_limit(limits, asks)
    if over and may_be_lifted(over, limits, asks) and reason != "PartitionTimeLimit":
        return None
    return replace(over, is_sure=True) if over and named else over or named


def refused_for(limits: Limits, asks: Sequence[Ask], *, by_accounting: bool) -> Obstacle | None:
    """Slurm has one error for every limit of its accounting."""
    if not by_accounting:
        return over_limit(replace(limits, has_accounting=False), asks)
    if over := over_limit(limits, asks):
        return replace(over, is_sure=True)
    submits = (pair for pair in _applying(limits, asks) if "Submit" in pair[0].name)
    return _obstacle(submits)


def uncountable(limits: Limits, asks: Sequence[Ask]) -> Limit | None:
    """A limit that more time could pass, on something that only Slurm has the count of."""
    for limit, ask in _applying(limits, asks):
        if limit.counts_minutes or limit.name == "GrpWall":
            amount = ask.amount(limit)
            if amount is None or (amount and limit.is_shared):
                return limit
    return None
