"""Slurm's lists of generic resources, such as `gpu:a100:2(S:0-1),gpu:h100:1(IDX:0,2),shard:8K`."""

import re
from collections.abc import Iterator

from bridge.model.gres import count_of, merged
from bridge.model.resources import Gres

_ITEM = re.compile(r"(?P<fields>[^,()]+)(?:\((?P<note>[^()]*)\))?")
_COUNT = re.compile(r"([0-9]{1,20})([KMGTP]?)")
_SPAN = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def _items(text: str) -> Iterator[tuple[Gres, str]]:
    for match in _ITEM.finditer(text.replace(":(null)", "")):
        name, *rest = (part for part in match["fields"].split(":") if part != "no_consume")
        count = _COUNT.fullmatch(rest[-1]) if rest else None
        kind = next(iter(rest[:-1] if count else rest), None)
        number = int(count[1]) * 1024 ** " KMGTP".index(count[2] or " ") if count else 1
        yield Gres(name, kind, number), match["note"] or ""


def parse(text: str) -> tuple[Gres, ...]:
    return merged(item for item, _ in _items(text))


def count_gpus(text: str) -> int:
    return count_of(parse(text), "gpu")


def indexes(text: str) -> frozenset[tuple[str, int]]:
    return frozenset(
        (item.name, index)
        for item, note in _items(text)
        if note.startswith("IDX:")
        for first, last in _SPAN.findall(note)
        for index in range(int(first), int(last or first) + 1)
    )
