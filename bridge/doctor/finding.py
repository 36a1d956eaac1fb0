"""One check's result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from bridge.model.text import natural

Status = Literal["ok", "skip", "WARN", "FAIL"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    text: str
    fix: str | None = None


def name_list(names: Iterable[str], limit: int = 5) -> str:
    found = sorted(names, key=natural)
    return ", ".join(found[:limit]) + (f" and {len(found) - limit} more" if found[limit:] else "")


def or_ok(findings: Iterable[Finding], check: str, text: str) -> list[Finding]:
    return list(findings) or [Finding(check, "ok", text)]
