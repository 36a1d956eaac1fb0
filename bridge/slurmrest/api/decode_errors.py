"""Reports a job, node or partition that cannot be decoded, so that the rest can be used."""

import structlog
from pydantic import ValidationError

from bridge.observe import metrics

log = structlog.get_logger()

_MAX_LOGGED = 1000
_logged: set[tuple[str, str | None]] = set()


def cause(error: ValidationError) -> str:
    """Without the value, which is a user's text."""
    first = error.errors()[0]
    field = next((part for part in reversed(first["loc"]) if isinstance(part, str)), "the entry")
    return f"{field}: {first['msg']}"


def name_of(raw: object) -> str | None:
    """The id of a job, or the name of a node or partition, if that much can be read."""
    name = raw.get("job_id", raw.get("name")) if isinstance(raw, dict) else None
    return str(name) if isinstance(name, str | int) else None


def report(kind: str, name: str | None, error: ValidationError) -> None:
    """Count it each time, and log it once."""
    metrics.UNREADABLE.labels(kind).inc()
    key = kind, name and name[:100]
    if key not in _logged and len(_logged) < _MAX_LOGGED:
        _logged.add(key)
        log.warning(
            "skipped an unreadable Slurm object", kind=kind, name=key[1], error=cause(error)
        )
