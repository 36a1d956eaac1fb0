"""A frozen index of objects."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

# A name can have two objects for a moment, when one is created before we see the other deleted.
Index = Mapping[str, Sequence[T]]


def first(index: Index[T], key: str) -> T | None:
    found = index.get(key)
    return found[0] if found else None
