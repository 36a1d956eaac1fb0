"""Parsers for the values of sbatch options. Each raises a ValueError that says what to write."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import PurePosixPath

from bridge.model import hostlist
from bridge.model.resources import Gres
from bridge.workloads import annotation_values

MAX_TASKS = 10_000
MAX_EXCLUDED = 1024  # every pod's spec lists them

_SPAN = re.compile(r"\[?([0-9]{1,9})\]?(?:-([0-9]{1,9})\]?(?::0*([1-9][0-9]{0,8})\]?)?)?")
_RANGE = r"[0-9]{1,9}(?:-[0-9]{1,9})?"
_HOST = rf"(?:[A-Za-z0-9_.-]{{1,253}}+|\[{_RANGE}(?:,{_RANGE})*+\]){{1,8}}+"
_HOST_LIST = re.compile(rf"[,\s]*+(?:{_HOST}(?:[,\s]++|\Z))*+")


def mebibytes(value: str) -> int:
    match = re.fullmatch(r"\+?([0-9]{1,12})(?:([kmgt])(?:i?b)?)?", value, re.IGNORECASE | re.ASCII)
    if not match:
        raise ValueError("write a whole number of megabytes, or one with K, M, G or T")
    return -(-(int(match[1]) << 10 * "kmgt".index((match[2] or "m").lower())) // 1024)


def node_range(value: str) -> tuple[int, int]:
    least, dash, most = value.partition("-")
    found = (
        annotation_values.node_count(least),
        annotation_values.node_count(most if dash else least),
    )
    if found[0] > found[1]:
        raise ValueError("write the smaller number first")
    return found


def gpus(value: str) -> Gres:
    if not re.fullmatch(r"([^,:]+:)?[0-9]+", value):
        raise ValueError("write [TYPE:]COUNT, such as 2 or a100:2")
    kind, _, count = value.rpartition(":")
    return annotation_values.gres(f"gpu:{value}")[0] if int(count) else Gres("gpu", kind or None, 0)


def gres(value: str) -> tuple[Gres, ...]:
    wanted = [each for each in value.split(",") if not re.fullmatch(r"(?i)none|.*:0+", each)]
    return annotation_values.gres(",".join(wanted)) if wanted else ()


@dataclass(frozen=True)
class Array:
    tasks: tuple[int, ...]  # in order
    parallelism: int


def _span(text: str) -> range:
    if not (match := _SPAN.fullmatch(text.strip())) or int(match[1]) > int(match[2] or match[1]):
        raise ValueError("write indexes such as 0-15, 1,3,7 or 0-99:10%4")
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))


def array(value: str) -> Array | None:
    """As in Slurm, brackets mean nothing, and `%` may follow any span. None if it is empty."""
    if not value:
        return None
    parts = [each.partition("%") for each in value.split(",") if each] or [("", "", "")]
    limit = next((text.removesuffix("]") for _, percent, text in parts if percent), "")
    tasks: set[int] = set()
    reached: dict[tuple[int, int], int] = {}  # so that spans that overlap cost nothing
    for span in sorted(map(_span, {text for text, _, _ in parts}), key=lambda each: each.start):
        series = span.step, span.start % span.step
        start = max(span.start, reached.get(series, 0))
        tasks.update(range(start, span.stop, span.step)[: MAX_TASKS + 1])
        reached[series] = max(start, span[-1] + span.step)
        if len(tasks) > MAX_TASKS:
            raise ValueError(f"write at most {MAX_TASKS} indexes")
    most = annotation_values.priority(limit or "0")
    return Array(tuple(sorted(tasks)), min(most or len(tasks), len(tasks)))


def directory(value: str) -> str:
    if not value.startswith("/"):
        raise ValueError("write a whole path in the image, which begins with /")
    return value


def any_directory(value: str) -> str | None:
    """None for the directory that the job would start in anyway."""
    return value if PurePosixPath(value).parts else None


def _names(pattern: str) -> Iterator[str]:
    """Expands each pair of brackets, as in rack[1-2]n[01-16]."""
    choices = [
        _numbers(part) if at % 2 else [part] for at, part in enumerate(re.split(r"[][]", pattern))
    ]
    return map("".join, product(*choices))


def _numbers(text: str) -> list[str]:
    try:
        return [f"{n:0{width}}" for n, width in islice(hostlist.numbers(text), MAX_EXCLUDED + 1)]
    except ValueError:  # _HOST_LIST has refused any other fault
        raise ValueError("write the smaller number of a range first") from None


def node_names(value: str) -> tuple[str, ...]:
    if not _HOST_LIST.fullmatch(value):
        raise ValueError("write the names of nodes, such as n1,gpu[01-04], and not a file")
    patterns = (match[0] for match in re.finditer(_HOST, value))
    found = [*islice((name for each in patterns for name in _names(each)), MAX_EXCLUDED + 1)]
    if len(found) > MAX_EXCLUDED:
        raise ValueError(f"write at most {MAX_EXCLUDED} nodes, or use --constraint")
    return (*dict.fromkeys(found),)
