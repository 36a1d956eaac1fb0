"""The `terms` of an `admin_comment`: what the job was requested with.

A pending job is amended or replaced when its stored terms differ from those of its pods. So a
change of any key or digest here would disturb every queued job at an upgrade.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypedDict

JobSpec = Mapping[str, str | int]
SharingV1 = Literal["node", "label", "any"]


class ComponentV1(TypedDict):
    """One component of a job. The keys are stored in this order, and None is left out."""

    name: str
    partition: str
    cpus: int
    memory_mib: int
    gpus: int
    gres: str | None
    sharing: SharingV1
    mcs_label: str | None
    min_nodes: int
    max_nodes: int
    time_limit: int | None
    account: str | None
    constraints: str | None
    group: str | None
    licenses: str | None
    priority: int | None
    qos: str | None
    reservation: str | None
    user: str | None
    wckey: str | None
    excluded: Sequence[str]  # stored as a digest
    required: Sequence[str]  # stored as a digest, unless it is empty
    edition: str | None
    rescues: str | None
    members: int  # stored if it is above 1
    packed: bool  # stored as 1 if it is true
    domains: Sequence[tuple[str, str]]  # stored as KEY=VALUE with commas, unless it is empty
    one_of: Sequence[str]  # stored with bars between them, unless it is empty
    prefer: Sequence[str]  # likewise
    subrequests: Sequence[str]  # digests, stored with commas between them unless there are none
    spare: bool  # stored as 1 if it is true


_KEYS = tuple(ComponentV1.__annotations__)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _encode_one(component: ComponentV1) -> dict[str, str | int]:
    values: dict[str, object] = {
        **component,
        "excluded": _digest(",".join(component["excluded"])),
        "required": _digest(",".join(component["required"])) if component["required"] else None,
        "members": component["members"] if component["members"] > 1 else None,
        "packed": 1 if component["packed"] else None,
        "spare": 1 if component["spare"] else None,
        "domains": ",".join(map("=".join, component["domains"])) or None,
        "one_of": "|".join(component["one_of"]) or None,
        "prefer": "|".join(component["prefer"]) or None,
        "subrequests": ",".join(component["subrequests"]) or None,
    }
    return {key: value for key in _KEYS if isinstance(value := values[key], str | int)}


def encode(first: ComponentV1, *others: ComponentV1) -> JobSpec:
    """The keys of a heterogeneous job's later components begin with `1.`, `2.` and so on."""
    terms = _encode_one(first)
    for number, other in enumerate(others, 1):
        terms |= {f"{number}.{key}": value for key, value in _encode_one(other).items()}
    return terms


def split_spec(terms: JobSpec) -> list[JobSpec]:
    """The terms of each component."""
    if "." not in "".join(terms):
        return [terms]
    components: dict[int, dict[str, str | int]] = {0: {}}
    for key, value in terms.items():
        number, _, name = key.rpartition(".")
        components.setdefault(int(number or 0), {})[name] = value
    return [components[number] for number in sorted(components)]


def decode_domains(text: str) -> dict[str, str]:
    """The value of each node label, by its key."""
    return {key: value for key, _, value in (p.partition("=") for p in text.split(",")) if value}


def subrequests_digest(requests: Iterable[tuple[str, str, int, Sequence[str]]]) -> str:
    """Of the name, class, count and selectors of each request that a pod's claims are left with."""
    return _digest(json.dumps([*requests]))


def decode_subrequests(terms: JobSpec) -> list[str]:
    return [*filter(None, str(terms.get("subrequests", "")).split(","))]


def edition_digest(options: Iterable[tuple[str, str]], deadlines: Iterable[int]) -> str | None:
    """Of the pods' job annotations, as names without the prefix and values, and their deadlines."""
    stated = {*options, *(("deadline", str(seconds)) for seconds in deadlines)}
    return _digest(json.dumps(sorted(stated))) if stated else None
