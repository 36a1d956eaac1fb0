"""One check's result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from bridge.model.text import natural

MachineStatus = Literal["ok", "skip", "WARN", "FAIL"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: MachineStatus
    text: str
    mend: str | None = None


def some(names: Iterable[str], most: int = 5) -> str:
    found = sorted(names, key=natural)
    return ", ".join(found[:most]) + (f" and {len(found) - most} more" if found[most:] else "")


def or_ok(findings: Iterable[Finding], check: str, text: str) -> list[Finding]:
    return list(findings) or [Finding(check, "ok", text)]
