"""Parsers for annotation values. Each raises ValueError that says what to write instead."""

import math
import re

from bridge.model.quantity import parse_quantity
from bridge.model.resources import Gres

MAX_CPUS = 65533  # Slurm keeps 16 bits, and gives the top two values other meanings
MAX_NUMBER = 2**31 - 1

_NAME = re.compile(r"[^\s,]+")
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", re.ASCII)
# Prometheus' durations, as SchedMD's slurm-bridge takes them: the largest unit first.
_MILLISECONDS = {
    "y": 365 * 86_400_000, "w": 7 * 86_400_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000,
    "s": 1000, "ms": 1,
}  # fmt: skip
_DURATION = re.compile("".join(rf"(?:(\d+){unit} ?)?" for unit in _MILLISECONDS), re.ASCII)
_GRES = re.compile(
    r"(?:gres[/:])?(?P<name>[a-z][\w.-]*)"
    r"(?::(?!\d+[kmg]?$)(?P<type>\w[\w.+-]*))?"
    r"(?:[:=](?P<count>\d+)(?P<unit>[kmg]?))?",
    re.ASCII | re.IGNORECASE,
)


def _items(value: str) -> list[str]:
    return [item.strip() for item in value.split(",") if item.strip()]


def name(value: str) -> str:
    if not _NAME.fullmatch(value):
        raise ValueError("write one name, with no space or comma")
    return value


def names(value: str) -> str:
    items = _items(value)
    if not items or not all(_NAME.fullmatch(item) for item in items):
        raise ValueError("write a name, or several with commas between them")
    return ",".join(dict.fromkeys(items))


def pool(value: str) -> str:
    """Empty for a word that turns the pool of an owner or a namespace off."""
    if (lower := value.lower()) in ("none", "false", "no", "off"):
        return ""
    if not value.isascii() or not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,62}", lower):
        raise ValueError("write a name of up to 63 letters, digits, `-`, `_` and `.`, or none")
    return lower


def cluster(value: str) -> str:
    """It is a label's value, and stands before the slash in `east/4217`."""
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?", value):
        raise ValueError(
            "write a name of up to 63 letters, digits, `-`, `_` and `.`, in ASCII and with a "
            "letter or digit at each end"
        )
    return value.lower()


def clusters(value: str) -> tuple[str, ...]:
    if not (items := _items(value)):
        raise ValueError("write a cluster's name, or several with commas between them")
    return tuple(dict.fromkeys(map(cluster, items)))


def expression(value: str) -> str:
    """Constraints and licences: Slurm checks their grammar, which has no spaces."""
    compact = re.sub(r"\s*([,&|()\[\]*:])\s*", r"\1", value)
    if re.search(r"\s", compact):
        raise ValueError("join the parts with `,`, `&` or `|`, as for sbatch")
    return compact


def boolean(value: str) -> bool:
    if value.lower() in ("true", "yes", "on", "1"):
        return True
    if value.lower() in ("false", "no", "off", "0"):
        return False
    raise ValueError("write true or false")


def _whole(value: str, least: int) -> int:
    if not re.fullmatch(r"\+?\d+", value, re.ASCII) or not least <= int(value) <= MAX_NUMBER:
        raise ValueError(f"write a whole number from {least} to {MAX_NUMBER}")
    return int(value)


def node_count(value: str) -> int:
    return _whole(value, 1)


def priority(value: str) -> int:
    return _whole(value, 0)


def cpus(value: str) -> int:
    try:
        count = math.ceil(parse_quantity(value))
    except ValueError:
        count = 0
    if not 1 <= count <= MAX_CPUS:
        raise ValueError(f"write a Kubernetes quantity of up to {MAX_CPUS} CPUs, such as 4 or 500m")
    return count


def _seconds(value: str) -> int | None:
    if match := _CLOCK.fullmatch(value):
        days, *rest = match.groups()
        parts = [int(part) for part in rest if part is not None]
        in_hours = days is not None or len(parts) == len(rest)
        units = (3600, 60, 1) if in_hours else (60, 1)
        return int(days or 0) * 86400 + sum(n * u for n, u in zip(parts, units, strict=False))
    if value and (match := _DURATION.fullmatch(value)):
        pairs = zip(match.groups("0"), _MILLISECONDS.values(), strict=True)
        return -(-sum(int(count) * unit for count, unit in pairs) // 1000)
    return None


def minutes(value: str) -> int:
    """Read a time limit as sbatch does, or with units. Seconds round up, and 0 is no limit."""
    if value.lower() in ("unlimited", "infinite", "-1"):
        return 0
    if (seconds := _seconds(value)) is None or seconds > MAX_NUMBER:
        raise ValueError(
            "write minutes, such as 90, a duration, such as 1h30m or 2d, "
            "or a Slurm time, such as 1:30:00 or 2-12"
        )
    return -(-seconds // 60)


def gres(value: str) -> tuple[Gres, ...]:
    """Take both sbatch's `gpu:a100:2` and the REST API's `gres/gpu:a100=2`."""
    found = []
    for item in _items(value) or [""]:
        match = _GRES.fullmatch(item)
        if not match:
            raise ValueError("write NAME[:TYPE][:COUNT], such as gpu:2 or gpu:a100:2")
        count = int(match["count"] or 1) * 1024 ** " kmg".index((match["unit"] or " ").lower())
        if not 1 <= count < 2**63:
            raise ValueError("write a count of at least 1, and below 2^63")
        kind = "gpu" if match["name"].lower() == "gpu" else match["name"]
        found.append(Gres(kind, match["type"], count))
    return tuple(found)
