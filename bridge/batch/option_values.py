"""Parsers for the values of sbatch options. Each raises a ValueError that says what to write."""

import re
from dataclasses import dataclass

from bridge.model.resources import Gres
from bridge.workloads import annotation_values

MAX_TASKS = 10_000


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


def array(value: str) -> Array:
    spans, percent, limit = value.partition("%")
    tasks: set[int] = set()
    for span in spans.split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?)?", span)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError("write indexes such as 0-15, 1,3,7 or 0-99:10%4")
        indexes = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
        tasks.update(indexes[: MAX_TASKS + 1])
        if len(tasks) > MAX_TASKS:
            raise ValueError(f"write at most {MAX_TASKS} indexes")
    most = annotation_values.priority(limit) if percent else 0
    return Array(tuple(sorted(tasks)), min(most or len(tasks), len(tasks)))


def directory(value: str) -> str:
    if not value.startswith("/"):
        raise ValueError("write a whole path in the image, which begins with /")
    return value
