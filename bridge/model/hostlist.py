"""Lists of hosts such as n[01-03,7],gpu1, as Slurm and Flux write them. Each raises ValueError."""

import re
from collections.abc import Iterator

_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")
_HOSTS = re.compile(r"([^,\[\]]*)(?:\[([^\[\]]+)\]([^,\[\]]*))?(?:,|\Z)")


def numbers(text: str) -> Iterator[tuple[int, int]]:
    """Each with the width that its range is padded to."""
    for item in text.split(","):
        if not (match := _RANGE.fullmatch(item)) or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{item[:30]!r} is not a range of numbers")
        for number in range(int(match[1]), int(match[2] or match[1]) + 1):
            yield number, len(match[1])


def hosts(text: str) -> Iterator[str]:
    at = 0
    while at < len(text):
        if not (match := _HOSTS.match(text, at)):
            raise ValueError(f"{text[:60]!r} is not a list of hosts")
        prefix, ranges, suffix = match.groups()
        if ranges:
            yield from (f"{prefix}{number:0{width}}{suffix}" for number, width in numbers(ranges))
        elif prefix:
            yield prefix
        at = match.end()
