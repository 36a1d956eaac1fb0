"""The job annotations that users write."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from bridge.model.errors import InvalidRequestError
from bridge.model.names import JOB_ANNOTATION_PREFIX
from bridge.model.quantity import parse_memory_mib
from bridge.model.text import nearest, quoted
from bridge.workloads import values

MAX_LENGTH = 1024

PARSERS: Mapping[str, Callable[[str], Any]] = {
    "account": values.name,
    "constraints": values.expression,
    "cpu-per-task": values.cpus,
    "exclusive": values.boolean,
    "gres": values.gres,
    "group-id": values.name,
    "job-name": str,
    "licenses": values.expression,
    "max-nodes": values.node_count,
    "mem-per-node": parse_memory_mib,
    "min-nodes": values.node_count,
    "partition": values.names,
    "priority": values.priority,
    "qos": values.names,
    "reservation": values.names,
    "timelimit": values.minutes,
    "user-id": values.name,
    "wckey": values.name,
}
# What sbatch calls the options whose names here are too far off to guess.
_SBATCH_NAMES = {
    "time": "timelimit",
    "mem": "mem-per-node",
    "memory": "mem-per-node",
    "gpus": "gres",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """One field for each annotation; None where it is absent or empty."""

    account: str | None = None
    constraints: str | None = None
    cpu_per_task: int | None = None
    exclusive: bool | None = None
    gres: tuple[values.Gres, ...] = ()
    group_id: str | None = None
    job_name: str | None = None
    licenses: str | None = None
    max_nodes: int | None = None
    mem_per_node: int | None = None  # MiB
    min_nodes: int | None = None
    partition: str | None = None
    priority: int | None = None
    qos: str | None = None
    reservation: str | None = None
    timelimit: int | None = None  # minutes
    user_id: str | None = None
    wckey: str | None = None


def _option(key: str) -> str | None:
    """The option that a key names, whatever its case."""
    short = key.lower().removeprefix(JOB_ANNOTATION_PREFIX)
    return short if short != key.lower() and short in PARSERS else None


def _parse(option: str, value: str) -> object:
    if len(value) > MAX_LENGTH:
        raise ValueError(f"write at most {MAX_LENGTH} characters")
    if not value.isprintable():
        raise ValueError("write one line, with no control character")
    return PARSERS[option](value)


def read_options(annotations: Mapping[str, str]) -> Options:
    """Raise InvalidRequestError with every bad value, so that one edit can mend them all."""
    found: dict[str, Any] = {}
    problems = []
    for key, raw in sorted(annotations.items()):
        option, value = _option(key), raw.lstrip("\ufeff").strip()
        if option is None or not value:
            continue
        try:
            parsed = _parse(option, value)
        except ValueError as error:
            problems.append(f"The annotation {key} is {quoted(value)}: {error}.")
            continue
        if found.setdefault(option.replace("-", "_"), parsed) != parsed:
            problems.append(f"The annotation {key} is also set in other capitals: keep one.")
    if problems:
        raise InvalidRequestError(" ".join(problems))
    return Options(**found)


def misspellings(annotations: Mapping[str, str]) -> list[str]:
    """Warnings about keys that look meant for us, and have no effect."""
    warnings = []
    for key in sorted(annotations):
        prefix, _, short = key.lower().rpartition("/")
        ours = f"{prefix}/" == JOB_ANNOTATION_PREFIX
        if _option(key) or not (ours or ("slurm" in prefix and short in PARSERS)):
            continue
        near = _SBATCH_NAMES.get(short) or nearest(short, PARSERS)
        mend = (
            f"did you mean {JOB_ANNOTATION_PREFIX}{near}?"
            if near
            else f"the keys are {', '.join(PARSERS)}."
        )
        warnings.append(f"The annotation {key} has no effect; {mend}")
    return warnings
