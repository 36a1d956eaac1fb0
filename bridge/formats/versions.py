"""What the versioned JSON records share."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A record that is there, but that this release cannot read. It never counts as absent."""

    later: bool  # it has a higher version number; if not, it is damaged

    def __str__(self) -> str:
        return "was written by a later release of slurm-bridge" if self.later else "is damaged"


def leading_fields(text: str) -> dict[str, Any]:
    """The fields of the JSON object that the text begins with, even if it is cut short."""
    try:
        found = from_json(text, allow_partial=True)
    except (ValueError, TypeError):  # the second is for a lone surrogate
        return {}
    return found if isinstance(found, dict) else {}


def unreadable(version: object, latest: int) -> Unreadable:
    return Unreadable(later=isinstance(version, int) and version > latest)
