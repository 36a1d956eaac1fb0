"""Small pieces of the messages that people read."""

import difflib
import re
from collections.abc import Iterable
from datetime import UTC, datetime

MAX_MESSAGE = 2048  # of a condition or a refusal, which can quote any amount of a user's text


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.65)
    return by_lower[close[0]] if close else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause to end a sentence with, or nothing."""
    near = nearest(word, known)
    return f" (did you mean {near}?)" if near else ""


def plain_key(key: str) -> str:
    """In a setting's name, case, `_` and `-` make no difference."""
    return re.sub(r"[\s_-]", "", key.lower())


def quoted(value: object, limit: int = 60) -> str:
    """Show someone's input on one short line."""
    text = str(value)
    return repr(text if len(text) <= limit else f"{text[:limit]}...")


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def printable(text: str) -> str:
    """With a space for each character that a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def natural(name: str) -> list[str]:
    """A sort key, so that worker-2 comes before worker-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(minutes: int) -> str:
    if minutes and minutes % 1440 == 0:
        return counted(minutes // 1440, "day")
    return f"{minutes // 60} h" if minutes > 60 and minutes % 60 == 0 else f"{minutes} min"


def minute(unix_time: int) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def timestamp(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
