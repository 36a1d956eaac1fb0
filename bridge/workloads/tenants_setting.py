"""Reads the setting `tenants`. Raises ValueError that names the place and the fix."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from bridge.model.tenancy import Choice, Priorities, PriorityClass, Tenancy, Tenant, TimeLimits
from bridge.model.text import plain_key, quoted, suggestion
from bridge.workloads import annotation_values

OPTIONS = ("user", "group", "account", "qos", "partition", "reservation", "wckey")
_LISTS = ("qos", "partition", "reservation")  # Slurm takes several of these

T = TypeVar("T")


def _mapping(value: object, where: str, example: str) -> Mapping[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"at {where}, write a mapping, such as {example}")
    return {key.strip(): item for key, item in (value or {}).items()}


def _fields(value: object, where: str, known: Collection[str], example: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, item in _mapping(value, where, example).items():
        name = next((each for each in known if plain_key(each) == plain_key(key)), None)
        if name is None:
            hint = suggestion(key, known) or f"; the keys are {', '.join(known)}"
            raise ValueError(f"{where} has the unknown key {quoted(key)}{hint}")
        if name in found:
            raise ValueError(f"{where} has `{name}` a second time; keep one")
        found[name] = item
    return {name: item for name, item in found.items() if item is not None}


def _one(value: object, where: str, parse: Callable[[str], T]) -> T | None:
    if value is None:
        return None
    try:
        if not isinstance(value, str) or not value.isprintable():
            raise ValueError("write one value")
        return parse(value.strip())
    except ValueError as error:
        raise ValueError(f"at {where}, {error}") from None


def _choice(option: str, value: object, where: str) -> Choice:
    example = "{default: one, allowed: [one, other]}"
    stated = {"default": value} if isinstance(value, str) else value
    found = _fields(stated, where, ("default", "allowed"), example)
    default = _one(
        found.get("default"),
        where,
        annotation_values.names if option in _LISTS else annotation_values.name,
    )
    if default and "*" in default:
        raise ValueError(f"at {where}, a default cannot have `*`; write {{allowed: '{default}'}}")
    items = found.get("allowed", [])
    items = items.split(",") if isinstance(items, str) else items
    if not isinstance(items, list):
        raise ValueError(f"at {where}.allowed, write a list of names")
    allowed = (_one(item or None, f"{where}.allowed", annotation_values.name) for item in items)
    return Choice(default, tuple(filter(None, allowed)))


def _priorities(value: object, where: str) -> Priorities:
    stated = {"default": value} if isinstance(value, str) else value
    found = _fields(stated, where, ("default", "max"), "{default: 100, max: 1000}")
    default, most = (
        _one(found.get(key), where, annotation_values.priority) for key in ("default", "max")
    )
    if default is not None and most is not None and most < default:
        raise ValueError(f"at {where}, `max` is below `default`; raise it")
    return Priorities(default, max(default or 1, most or 1))


def _time_limits(value: object, where: str) -> TimeLimits:
    stated = {"default": value, "max": value} if isinstance(value, str) else value
    found = _fields(stated, where, ("default", "max", "extend"), "{default: 1h, max: 2d}")
    default, most = (
        _one(found.get(key), f"{where}.{key}", annotation_values.minutes)
        for key in ("default", "max")
    )
    extend = _one(found.get("extend"), f"{where}.extend", annotation_values.boolean)
    # A pod with no limit of its own would be under Slurm's, which may be above `max`.
    limits = TimeLimits((most or None) if default is None else default, most or 0, bool(extend))
    if default is not None and not limits.allows(default):
        raise ValueError(f"at {where}, `max` is below `default`; raise it")
    return limits


def _exclusive(value: object, where: str) -> Choice:
    def spelt(text: str) -> str:
        return text if text == "*" else str(_one(text, where, annotation_values.boolean)).lower()

    choice = _choice("exclusive", value, where)
    return Choice(choice.default and spelt(choice.default), (*map(spelt, choice.allowed),))


def _priority_class(value: object, where: str) -> PriorityClass:
    found = _fields(value, where, ("priority", "qos"), "{qos: high, priority: 1000}")
    return PriorityClass(
        _one(found.get("priority"), f"{where}.priority", annotation_values.priority),
        _one(found.get("qos"), f"{where}.qos", annotation_values.names),
    )


def _clusters(value: object, where: str) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list):
        raise ValueError(f"at {where}, write a list of names")
    return tuple(
        filter(None, (_one(each or None, where, annotation_values.cluster) for each in items))
    )


def _creators(value: object, where: str) -> dict[str, str]:
    found = {}
    for creator, item in _mapping(value, where, "{alice@example.org: alice}").items():
        if not creator or not creator.isprintable() or creator.count("*") > 1:
            raise ValueError(
                f"{where} has the key {quoted(creator)}; write a name, with one `*` at most"
            )
        at = f"{where}.{creator}"
        if (user := _one(item or None, at, annotation_values.name)) is None:
            raise ValueError(f"at {at}, write a Slurm user")
        if "*" in user and (user != "*" or "*" not in creator):
            raise ValueError(f"at {at}, write a Slurm user, or just `*` after a key that has one")
        found[creator] = user
    return found


def _tenant(pattern: str, value: object) -> Tenant:
    if not re.fullmatch(r"[a-z0-9*-]{1,63}", pattern):
        raise ValueError(
            f"{quoted(pattern)} is not a namespace; write its name, or a pattern such as team-*"
        )
    known = (
        *OPTIONS,
        "exclusive",
        "timelimit",
        "priority",
        "priorityClasses",
        "clusters",
        "creators",
    )
    found = _fields(value, pattern, known, "{user: alice, account: physics}")
    where = f"{pattern}.priorityClasses"
    classes = _mapping(found.get("priorityClasses"), where, "{urgent: {qos: high}}")
    choices = {n: _choice(n, found[n], f"{pattern}.{n}") for n in OPTIONS if n in found}
    if "exclusive" in found:
        choices["exclusive"] = _exclusive(found["exclusive"], f"{pattern}.exclusive")
    time_limits = found.get("timelimit")
    return Tenant(
        pattern,
        choices,
        _priorities(found["priority"], f"{pattern}.priority") if "priority" in found else None,
        {name.lower(): _priority_class(item, f"{where}.{name}") for name, item in classes.items()},
        _clusters(found["clusters"], f"{pattern}.clusters") if "clusters" in found else None,
        time_limits=None
        if time_limits is None
        else _time_limits(time_limits, f"{pattern}.timelimit"),
        creators=_creators(found["creators"], f"{pattern}.creators")
        if "creators" in found
        else None,
    )


def read_tenants(value: object) -> Tenancy:
    """`value` is YAML whose scalars are still text."""
    entries = _mapping(value, "the top", "{team-a: {user: alice, account: physics}}")
    tenants = [_tenant(pattern.lower(), entry) for pattern, entry in entries.items()]
    if len({each.pattern for each in tenants}) < len(tenants):
        raise ValueError("one namespace is listed twice, in different case; keep one")
    return Tenancy(tuple(tenants))
