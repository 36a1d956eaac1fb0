"""Flux's sets of ids (RFC 22) and lists of hosts (RFC 29). Each raises ValueError."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

MAX_ITEMS = 2**20

_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")
_HOSTS = re.compile(r"([^,\[\]]*)(?:\[([^\[\]]+)\]([^,\[\]]*))?(?:,|\Z)")


def _numbers(text: str) -> Iterator[tuple[int, int]]:
    """Each with the width that its range is padded to."""
    for item in text.split(","):
        if not (match := _RANGE.fullmatch(item)) or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{item[:30]!r} is not a range of numbers")
        for number in range(int(match[1]), int(match[2] or match[1]) + 1):
            yield number, len(match[1])


def _check_size(count: int) -> None:
    if count > MAX_ITEMS:
        raise ValueError(f"a set has over {MAX_ITEMS} members")


def read_ids(text: str) -> list[int]:
    text = text.removeprefix("[").removesuffix("]")
    found = [number for number, _ in islice(_numbers(text), MAX_ITEMS + 1)] if text else []
    _check_size(len(found))
    return found


def write_ids(ids: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted({*ids})), lambda pair: pair[1] - pair[0])
    ranges = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{each[0]}-{each[-1]}" if each[1:] else str(each[0]) for each in ranges)


def _hosts(text: str) -> Iterator[str]:
    at = 0
    while at < len(text):
        if not (match := _HOSTS.match(text, at)):
            raise ValueError(f"{text[:60]!r} is not a list of hosts")
        prefix, ranges, suffix = match.groups()
        if ranges:
            yield from (f"{prefix}{number:0{width}}{suffix}" for number, width in _numbers(ranges))
        elif prefix:
            yield prefix
        at = match.end()


def read_hosts(lists: Iterable[str]) -> list[str]:
    found = [*islice((host for each in lists for host in _hosts(each)), MAX_ITEMS + 1)]
    _check_size(len(found))
    return found
