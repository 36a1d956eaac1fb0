"""One check's result."""

from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from typing import Literal

from bridge.model.errors import BridgeError
from bridge.model.text import natural

Status = Literal["ok", "skip", "WARN", "FAIL"]
_USE_ADMIN_CREDENTIALS = "Run this with the bridge's credentials, or an admin's."


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    text: str
    fix: str | None = None
    cluster: str | None = None


def name_list(names: Iterable[str], limit: int = 5) -> str:
    found = sorted(names, key=natural)
    return ", ".join(found[:limit]) + (f" and {len(found) - limit} more" if found[limit:] else "")


async def or_failure(
    check: str, step: Awaitable[Iterable[Finding]], fix: str = _USE_ADMIN_CREDENTIALS
) -> list[Finding]:
    try:
        return [*await step]
    except BridgeError as error:
        return [Finding(check, "FAIL", f"{str(error).rstrip('.')}.", fix)]


def or_ok(findings: Iterable[Finding], check: str, text: str) -> list[Finding]:
    return list(findings) or [Finding(check, "ok", text)]
