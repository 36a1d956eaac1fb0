"""Flux's sets of ids (RFC 22) and lists of hosts (RFC 29). Each raises ValueError."""

from collections.abc import Iterable
from itertools import islice

from bridge.formats.dependency_record import write_ranges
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
    return write_ranges({*ids})


def read_hosts(lists: Iterable[str]) -> list[str]:
    found = [*islice((host for each in lists for host in hosts(each)), MAX_ITEMS + 1)]
    _check_size(len(found))
    return found
