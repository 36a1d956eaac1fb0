"""What the admin lets each namespace ask of Slurm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase


@dataclass(frozen=True, slots=True)
class Choice:
    """For one option, such as the account: its default, and what else a pod may name."""

    default: str | None = None
    allowed: tuple[str, ...] = ()  # `*` stands for any text


@dataclass(frozen=True, slots=True)
class Priorities:
    default: int | None = None
    most: int = 1  # 0 holds a job, and 1 is the lowest that runs


@dataclass(frozen=True, slots=True)
class TimeLimits:
    """In minutes, where 0 is no limit."""

    default: int | None = None
    most: int = 0
    extend: bool = False  # a running pod's may be raised

    def allows(self, minutes: int) -> bool:
        return not self.most or 0 < minutes <= self.most


@dataclass(frozen=True, slots=True)
class PriorityClass:
    priority: int | None = None
    qos: str | None = None


@dataclass(frozen=True, slots=True)
class Tenant:
    """One entry of the setting `tenants`."""

    pattern: str
    choices: Mapping[str, Choice] = field(default_factory=dict)  # by option
    priority: Priorities | None = None
    classes: Mapping[str, PriorityClass] = field(default_factory=dict)
    clusters: tuple[str, ...] | None = None  # those that it may use; None for any
    time_limits: TimeLimits | None = None
    creators: Mapping[str, str] | None = None  # Slurm users, by Kubernetes user or pattern

    @property
    def names_users(self) -> bool:
        return "user" in self.choices or bool(self.creators)


@dataclass(frozen=True, slots=True)
class Tenancy:
    tenants: tuple[Tenant, ...] = ()

    def covering(self, namespace: str) -> list[Tenant]:
        """The entries that match, the most specific first."""
        found = (each for each in self.tenants if fnmatchcase(namespace, each.pattern))
        return sorted(found, key=lambda t: ("*" in t.pattern, -len(t.pattern.replace("*", ""))))
