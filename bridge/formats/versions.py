"""What the versioned JSON records share."""

import contextlib
import json
import re
from dataclasses import dataclass
from typing import Any

_KEY = r'\s*"([^"]*)"\s*:\s*'
_FIRST_KEY, _NEXT_KEY = re.compile(r"\s*\{" + _KEY), re.compile(r"\s*," + _KEY)
_VALUE_END = re.compile(r"[\s,}]|\Z")


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A record that is there, but that this release cannot read. It never counts as absent."""

    later: bool  # it has a higher version number; if not, it is damaged

    def __str__(self) -> str:
        return "was written by a later release of slurm-bridge" if self.later else "is damaged"


def leading_fields(text: str) -> dict[str, Any]:
    """The fields of the JSON object that the text begins with, up to the first damaged one."""
    fields: dict[str, Any] = {}
    decode, at = json.JSONDecoder().raw_decode, 0
    with contextlib.suppress(ValueError, RecursionError):
        while key := (_NEXT_KEY if at else _FIRST_KEY).match(text, at):
            value, at = decode(text, key.end())
            if _VALUE_END.match(text, at):  # or a quote in added text has closed a cut string
                fields.setdefault(key[1], value)
    return fields


def unreadable(version: object, latest: int) -> Unreadable:
    return Unreadable(later=isinstance(version, int) and version > latest)
