"""The job annotations that users write."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from bridge.formats.creator import CREATOR_ANNOTATION
from bridge.formats.job_spec import edition_digest
from bridge.formats.names import (
    CLUSTERS_ANNOTATION,
    JOB_ANNOTATION_PREFIX,
    OWN_PREFIX,
    POOL_ANNOTATION,
    WAITING_FOR_ANNOTATION,
)
from bridge.model.errors import InvalidRequestError
from bridge.model.pod import Pod
from bridge.model.quantity import parse_memory_mib
from bridge.model.resources import Gres
from bridge.model.text import MAX_MESSAGE, counted, nearest, quoted, shortened
from bridge.workloads import annotation_values
from bridge.workloads.pod_sets import topology_warnings

MAX_LENGTH = 1024
MAX_WARNINGS = 3  # of each kind; of those about unknown keys, one more counts the rest
_Pairs = tuple[tuple[str, str], ...]
_NO_ORIGINS: Mapping[str, str] = {}

PARSERS: Mapping[str, Callable[[str], Any]] = {
    "account": annotation_values.name,
    "constraints": annotation_values.expression,
    "cpu-per-task": annotation_values.cpus,
    "exclusive": annotation_values.boolean,
    "gres": annotation_values.gres,
    "group-id": annotation_values.name,
    "job-name": str,
    "licenses": annotation_values.expression,
    "max-nodes": annotation_values.node_count,
    "mem-per-node": parse_memory_mib,
    "min-nodes": annotation_values.node_count,
    "partition": annotation_values.names,
    "priority": annotation_values.priority,
    "qos": annotation_values.names,
    "reservation": annotation_values.names,
    "timelimit": annotation_values.minutes,
    "user-id": annotation_values.name,
    "wckey": annotation_values.name,
}
GANG, SPREAD = f"{OWN_PREFIX}gang", f"{OWN_PREFIX}spread"
RESTART_GANG = f"{OWN_PREFIX}restart-gang"
_OPTIONS = {JOB_ANNOTATION_PREFIX + name: name for name in PARSERS} | {
    GANG: "gang",
    SPREAD: "spread",
    RESTART_GANG: "restart-gang",
    POOL_ANNOTATION: "pool",
    CLUSTERS_ANNOTATION: "clusters",
}
_ALL_PARSERS = {**PARSERS, "pool": annotation_values.pool, "clusters": annotation_values.clusters}
_NOT_OF_THE_JOB = ("restart-gang", "pool", "clusters")
KEYS = {name: key for key, name in _OPTIONS.items()}
# The members of a gang may differ in these. The rest are about its one job.
PER_MEMBER = ("constraints", "cpu-per-task", "gres", "mem-per-node", "partition")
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
    clusters: tuple[str, ...] | None = None
    constraints: str | None = None
    cpu_per_task: int | None = None
    exclusive: bool | None = None
    gang: bool | None = None
    gres: tuple[Gres, ...] = ()
    group_id: str | None = None
    job_name: str | None = None
    licenses: str | None = None
    max_nodes: int | None = None
    mem_per_node: int | None = None  # MiB
    min_nodes: int | None = None
    partition: str | None = None
    pool: str | None = None  # empty for none
    priority: int | None = None
    qos: str | None = None
    reservation: str | None = None
    restart_gang: bool | None = None
    spread: bool | None = None
    timelimit: int | None = None  # minutes
    user_id: str | None = None
    wckey: str | None = None


def _option(key: str) -> str | None:
    """The option that a key names, whatever its case."""
    return _OPTIONS.get(key.lower())


def _trimmed(value: str) -> str:
    return value.lstrip("\ufeff").strip()


def subset(annotations: Mapping[str, str], key: str) -> dict[str, str]:
    return {name: value for name, value in annotations.items() if name.lower() == key}


def _effective(pod: Pod) -> tuple[dict[str, str], dict[str, str]]:
    """The annotations that apply to a pod, and the names of the objects that some come from."""
    inherited, own = pod.workload.inherited, pod.annotations
    if inherited and pod.workload.precedence == "pod":
        merged, origins = _merged({}, (*inherited, ("", own)))
    else:
        merged, origins = _merged(own, inherited)
    pool = pod.workload.namespace_pool
    if pool and not any(map(_trimmed, subset(merged, POOL_ANNOTATION).values())):
        merged[POOL_ANNOTATION], origins[POOL_ANNOTATION] = pool, f"Namespace {pod.namespace}"
    return merged, origins


def _merged(
    weakest: Mapping[str, str], layers: Iterable[tuple[str, Mapping[str, str]]]
) -> tuple[dict[str, str], dict[str, str]]:
    """A later layer wins. The pod's own has no name."""
    merged, origins = dict(weakest), dict[str, str]()
    for origin, layer in layers:
        stated = {key: value for key, value in layer.items() if _trimmed(value)}
        overridden = {key.lower() for key in stated}
        merged = {
            key: value for key, value in merged.items() if key.lower() not in overridden
        } | stated
        origins |= dict.fromkeys(stated, origin)
    return merged, {key: origin for key, origin in origins.items() if origin}


def _describe(key: str, origins: Mapping[str, str]) -> str:
    return f"The annotation {key}" + (f" of the {origins[key]}" if key in origins else "")


def sources_of(pod: Pod) -> dict[str, str]:
    """For each option that is set, the object whose annotation sets it."""
    merged, origins = _effective(pod)
    stated = ((_option(key), key) for key, value in merged.items() if _trimmed(value))
    return {option: origins.get(key, "pod") for option, key in stated if option}


def options_of(pod: Pod) -> Options:
    annotations, origins = _effective(pod)
    return _cached_options(tuple(annotations.items()), tuple(origins.items()))


@functools.lru_cache(maxsize=256)
def _cached_options(annotations: _Pairs, origins: _Pairs) -> Options:
    """One decision asks many times, and most pods are alike."""
    return read_options(dict(annotations), dict(origins))


def _settings(pod: Pod) -> set[tuple[str, str]]:
    pairs = ((_option(key), _trimmed(value)) for key, value in _effective(pod)[0].items())
    return {
        (name, value) for name, value in pairs if name and value and name not in _NOT_OF_THE_JOB
    }


def member_settings(pod: Pod) -> frozenset[tuple[str, str]]:
    """The unparsed values of the annotations in which members may differ."""
    return frozenset(pair for pair in _settings(pod) if pair[0] in PER_MEMBER)


def annotation_hash(pods: Iterable[Pod]) -> str | None:
    """A digest that changes with any edit of what these pods ask of their job."""
    options: set[tuple[str, str]] = set()
    deadlines = set()
    for pod in pods:
        options |= _settings(pod)
        deadlines.add(pod.workload.deadline)
    return edition_digest(options, filter(None, deadlines))


def _meaning(option: str, value: str) -> object:
    try:
        return parse_option(option, value)
    except ValueError:
        return value


def _conflicts(pod: Pod) -> Iterator[str]:
    """Warnings about annotations that the pod and an object above it set to different values."""
    own = {_option(key): _trimmed(value) for key, value in pod.annotations.items()}
    if not (own and pod.workload.inherited):
        return
    theirs, origins = _merged({}, pod.workload.inherited)
    for key in sorted(theirs):
        option, value = _option(key), _trimmed(theirs[key])
        if option and own.get(option) and _meaning(option, own[option]) != _meaning(option, value):
            winner = "pod" if pod.workload.precedence == "pod" else origins[key]
            yield (
                f"The annotation {KEYS[option]} is {quoted(own[option])} on the pod, and "
                f"{quoted(value)} on the {origins[key]}. The value on the {winner} applies."
            )


def warnings_of(pod: Pod) -> list[str]:
    conflicts = islice(_conflicts(pod), MAX_WARNINGS)
    return [
        *misspellings(*_effective(pod)),
        *conflicts,
        *pod.workload.warnings,
        *topology_warnings(pod),
    ]


def parse_option(option: str, value: str) -> object:
    """Raises ValueError."""
    if len(value) > MAX_LENGTH:
        raise ValueError(f"write at most {MAX_LENGTH} characters")
    if not value.isprintable():
        raise ValueError("write one line, with no control character")
    return _ALL_PARSERS.get(option, annotation_values.boolean)(value)


def read_options(
    annotations: Mapping[str, str], origins: Mapping[str, str] = _NO_ORIGINS
) -> Options:
    """Raise InvalidRequestError with every bad value, so that one edit can fix them all."""
    found: dict[str, Any] = {}
    problems = []
    for key in sorted(filter(_option, annotations)):
        option, value = _OPTIONS[key.lower()], _trimmed(annotations[key])
        if not value:
            continue
        try:
            parsed = parse_option(option, value)
        except ValueError as error:
            problems.append(f"{_describe(key, origins)} is {quoted(value)}: {error}.")
            continue
        if found.setdefault(option.replace("-", "_"), parsed) != parsed:
            problems.append(f"{_describe(key, origins)} is also set in other capitals: keep one.")
    if problems:
        raise InvalidRequestError(shortened(" ".join(problems), MAX_MESSAGE))
    return Options(**found)


def _is_misspelt(key: str) -> bool:
    prefix, _, short = key.lower().rpartition("/")
    ours = f"{prefix}/" in (JOB_ANNOTATION_PREFIX, OWN_PREFIX) and key != CREATOR_ANNOTATION
    is_known = _option(key) or key == WAITING_FOR_ANNOTATION
    return not is_known and (ours or ("slurm" in prefix and short in KEYS))


def misspellings(
    annotations: Mapping[str, str], origins: Mapping[str, str] = _NO_ORIGINS
) -> list[str]:
    """Warnings about keys that look meant for us, and have no effect."""
    keys, warnings = sorted(filter(_is_misspelt, annotations)), []
    for key in keys[:MAX_WARNINGS]:
        prefix, _, short = key.lower().rpartition("/")
        near = _SBATCH_NAMES.get(short) or nearest(short, KEYS)
        known = (
            (GANG, SPREAD, RESTART_GANG, POOL_ANNOTATION, CLUSTERS_ANNOTATION)
            if f"{prefix}/" == OWN_PREFIX
            else PARSERS
        )
        fix = f"did you mean {KEYS[near]}?" if near else f"the keys are {', '.join(known)}."
        warnings.append(f"{_describe(key, origins)} has no effect; {fix}")
    if rest := len(keys[MAX_WARNINGS:]):
        warnings.append(f"slurm-bridge ignores {counted(rest, 'more unknown annotation')}.")
    return warnings
