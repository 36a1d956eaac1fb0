"""Flux's sets of ids (RFC 22) and lists of hosts (RFC 29). Each raises ValueError."""

from collections.abc import Iterable
from itertools import groupby, islice

from bridge.model.hostlist import hosts, numbers

MAX_ITEMS = 2**20


def _check_size(count: int) -> None:
    if count > MAX_ITEMS:
        raise ValueError(f"a set has over {MAX_ITEMS} members")


def read_ids(text: str) -> list[int]:
    text = text.removeprefix("[").removesuffix("]")
    found = [number for number, _ in islice(numbers(text), MAX_ITEMS + 1)] if text else []
    _check_size(len(found))
    return found


def write_ids(ids: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted({*ids})), lambda pair: pair[1] - pair[0])
    ranges = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{each[0]}-{each[-1]}" if each[1:] else str(each[0]) for each in ranges)


def read_hosts(lists: Iterable[str]) -> list[str]:
    found = [*islice((host for each in lists for host in hosts(each)), MAX_ITEMS + 1)]
    _check_size(len(found))
    return found
