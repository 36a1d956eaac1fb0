"""Checks a pod's options against its namespace's rules, and fills in the namespace's defaults."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from bridge.formats.job_spec import JobSpec, split_spec
from bridge.model.errors import NotAllowedError
from bridge.model.tenancy import Choice, Priorities, PriorityClass, Tenancy, Tenant, TimeLimits
from bridge.model.text import duration, quoted
from bridge.workloads.annotations import KEYS, Options
from bridge.workloads.tenants_setting import OPTIONS

_ANNOTATIONS = {**dict(zip(OPTIONS, OPTIONS, strict=True)), "user": "user-id", "group": "group-id"}
_FIELDS = {key.replace("-", "_"): option for option, key in _ANNOTATIONS.items()}  # of Options
_DENIED_BY_DEFAULT = ("user", "group")  # for a namespace with no rule
# If a tenant lists one, a namespace with no rule may not use it.
_TENANT_OWNED = ("account", "reservation")
_ANY_CASE = ("account", "qos")  # Slurm keeps these in lower case
# Slurm lifts its own limits from what an administrator changes in a job.
_ADMINISTRATORS = (None, "root", "0", "slurm")  # None is the token's own user
_LIFTED_BY_AN_UPDATE = ("account", "partition", "qos", "reservation", "time_limit")
_NO_OPTIONS = Options()


def _matches(option: str, name: str, patterns: Iterable[str]) -> bool:
    flags = re.IGNORECASE | re.ASCII if option in _ANY_CASE else 0
    return any(
        re.fullmatch(".*".join(map(re.escape, each.split("*"))), name, flags) for each in patterns
    )


def _names(choice: Choice) -> list[str]:
    return list(dict.fromkeys([*filter(None, (choice.default or "").split(",")), *choice.allowed]))


class Rules:
    """The rules of one namespace. For each option, the most specific entry that sets it wins."""

    def __init__(self, tenancy: Tenancy, namespace: str, *, user: Choice | None = None) -> None:
        """`user` takes the place of the setting's rule."""
        self._tenancy = tenancy
        self._namespace = namespace
        self._tenants = [Tenant(namespace, {"user": user})] if user else []
        self._tenants += tenancy.covering(namespace)

    def _choice(self, option: str) -> tuple[str, Choice | None]:
        found = ((t.pattern, t.choices[option]) for t in self._tenants if option in t.choices)
        return next(found, (self._namespace, None))

    def _priorities(self) -> tuple[str, Priorities]:
        found = ((each.pattern, each.priority) for each in self._tenants if each.priority)
        return next(found, (self._namespace, Priorities()))

    def time_limits(self) -> tuple[str, TimeLimits]:
        """With the name of the setting that holds them, or would."""
        found = ((each.pattern, each.time_limits) for each in self._tenants if each.time_limits)
        pattern, limits = next(found, (self._namespace, TimeLimits()))
        return f"tenants.{pattern}.timelimit", limits

    def _class(self, name: str) -> PriorityClass | None:
        return next((each.classes[name] for each in self._tenants if name in each.classes), None)

    def allows_cluster(self, name: str) -> bool:
        lists = (each.clusters for each in self._tenants if each.clusters is not None)
        return name in next(lists, (name,))

    def default(self, option: str) -> str | None:
        choice = self._choice(option)[1]
        return choice.default if choice else None

    def names(self, option: str, name: str) -> int | None:
        """2 if this is its default, 1 if it is listed, else 0. None if no name is given at all."""
        choice = self._choice(option)[1] or Choice()
        mappings = (each.creators for each in self._tenants if each.creators is not None)
        people = (next(mappings, None) or {}).values() if option == "user" else ()
        if not (listed := [each for each in (*_names(choice), *people) if each != "*"]):
            return None
        return _matches(option, name, listed) + _matches(option, name, [choice.default or ""])

    def _belongs_to_a_tenant(self, option: str, name: str) -> bool:
        choices = (each.choices.get(option) for each in self._tenancy.tenants)
        owned = (each for choice in choices if choice for each in _names(choice) if each != "*")
        return option in _TENANT_OWNED and _matches(option, name, owned)

    def _violation(self, option: str, value: str) -> str | None:
        pattern, choice = self._choice(option)
        for name in value.split(","):
            if choice and not _matches(option, name, listed := _names(choice)):
                why = f"It may use: {', '.join(listed[:20]) or 'none'}."
            elif not choice and option in _DENIED_BY_DEFAULT:
                why = f"By default a pod cannot choose its {option}."
            elif not choice and self._belongs_to_a_tenant(option, name):
                why = "That is another tenant's."
            else:
                continue
            what = "QOS" if option == "qos" else option
            return (
                f"The namespace {self._namespace} may not use the {what} {quoted(name)}. {why} "
                f"Change the annotation {KEYS[_ANNOTATIONS[option]]}, or ask the admin to add it "
                f"to the setting `tenants.{pattern}.{option}.allowed`."
            )
        return None

    def time_violation(self, minutes: int | None) -> str | None:
        setting, limits = self.time_limits()
        if minutes is None or limits.allows(minutes):
            return None
        return (
            f"The namespace {self._namespace} may not have a time limit above "
            f"{duration(limits.most)}. Change the annotation {KEYS['timelimit']}, or ask the admin "
            f"to raise the setting `{setting}.max`."
        )

    def _exclusive_violation(self, exclusive: bool | None) -> str | None:
        (pattern, choice), value = self._choice("exclusive"), str(exclusive).lower()
        if exclusive is None or choice is None or _matches("exclusive", value, _names(choice)):
            return None
        return (
            f"The namespace {self._namespace} may not set {KEYS['exclusive']} to {value}. Remove "
            f"that annotation, or ask the admin to add {value} to the setting "
            f"`tenants.{pattern}.exclusive.allowed`."
        )

    def check(self, option: str, value: str) -> None:
        if violation := self._violation(option, value):
            raise NotAllowedError(violation)

    def _unallocated_use(self, options: Options, mapped: PriorityClass) -> Iterator[str | None]:
        for field, option in _FIELDS.items():
            value = getattr(options, field)
            if value and not (option == "qos" and value == mapped.qos):
                yield self._violation(option, value)
        yield self.time_violation(options.timelimit)
        yield self._exclusive_violation(options.exclusive)
        pattern, priorities = self._priorities()
        if (options.priority or 0) > (most := max(priorities.most, mapped.priority or 0)):
            yield (
                f"The namespace {self._namespace} may not set a priority above {most}. Change the "
                f"annotation {KEYS['priority']}, or ask the admin to raise the setting "
                f"`tenants.{pattern}.priority.max`."
            )

    def apply(self, options: Options, classes: Sequence[str]) -> Options:
        """`classes` are the members' PriorityClasses, in rank order. Raises NotAllowedError."""
        if not self._tenants and options == _NO_OPTIONS:
            return options
        mapped = next(filter(None, map(self._class, classes)), PriorityClass())
        if unallocated_use := [*filter(None, self._unallocated_use(options, mapped))]:
            raise NotAllowedError(" ".join(unallocated_use))
        priorities = (options.priority, mapped.priority, self._priorities()[1].default)
        filled: dict[str, Any] = {
            field: getattr(options, field) or self.default(option)
            for field, option in _FIELDS.items()
        }
        filled["qos"] = options.qos or mapped.qos or filled["qos"]
        filled["priority"] = next((each for each in priorities if each is not None), None)
        if options.exclusive is None and (exclusive := self.default("exclusive")):
            filled["exclusive"] = exclusive == "true"
        return replace(options, **filled)

    def without_forbidden(self, options: Options) -> Options:
        """Drops the options that the namespace may not use, and the priority."""
        dropped: dict[str, Any] = {
            field: None
            for field, option in _FIELDS.items()
            if (value := getattr(options, field)) and self._violation(option, value)
        }
        if self.time_violation(options.timelimit):
            dropped["timelimit"] = None
        if self._exclusive_violation(options.exclusive):
            dropped["exclusive"] = None
        return replace(options, **dropped, priority=None)

    def forbids(self, spec: JobSpec, classes: Sequence[str]) -> bool:
        """Was this job requested with something that the namespace may no longer use?"""
        for each in split_spec(spec):
            stated: dict[str, Any] = {field: each.get(option) for field, option in _FIELDS.items()}
            stated["timelimit"] = each.get("time_limit")
            options = Options(**stated, priority=int(each.get("priority", 0)))
            try:
                self.apply(options, classes)
            except NotAllowedError:
                return True
        return False


def may_update(before: JobSpec, after: JobSpec) -> bool:
    """Whether a pending job can be updated in place without escaping Slurm's limits.

    A job is updated as its own user, and Slurm holds an administrator to limits only at submission.
    """
    pairs = zip(split_spec(before), split_spec(after), strict=False)
    return before.get("user") not in _ADMINISTRATORS or all(
        old.get(key) == new.get(key) for old, new in pairs for key in _LIFTED_BY_AN_UPDATE
    )
