"""Parsers for --begin and --dependency. Each raises a ValueError that says what to write."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from bridge.formats.dependency_record import MAX_CONDITIONS, Condition

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_NOW = re.compile(rf"now(?: *([-+]) *([0-9]{{1,9}}) *(?:({'|'.join(_SECONDS)})s?)?)?")
_PART = re.compile(
    r"(?P<day>today|tomorrow)"
    rf"|(?P<hour>{'|'.join(_HOURS)})"
    r"|(?P<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?) *(?P<half>[ap]m)?"
    r"|(?P<iso>[0-9]{4}-[0-9]{2}-[0-9]{1,2})"
    r"|(?P<month>[0-9]{1,2})[./]?(?P<mday>[0-9]{1,2})(?:[./]?(?P<year>[0-9]{2}))?"
    r"|[-t ]"
)
_BEGIN_FIX = "write a time such as 16:00, now+2hours, tomorrow or 2030-01-31T08:00"
_LAST_YEAR = 3000


def _clock(text: str, half: str | None) -> time:
    hour, minute, second, *_ = (*map(int, text.split(":")), 0)
    if half and hour > _HOURS["noon"]:
        raise ValueError(_BEGIN_FIX)
    return time(hour % 12 + 12 * (half == "pm") if half else hour, minute, second)


def _moment(text: str, now: datetime) -> datetime:
    """A time with no date, or a date with no year, is the next such one."""
    day, clock, has_year, at = None, None, True, 0
    while at < len(text):
        if not (part := _PART.match(text, at)):
            raise ValueError(_BEGIN_FIX)
        at = part.end()
        if part["day"]:
            day = now.date() + timedelta(days=part["day"] == "tomorrow")
        elif part["iso"]:
            day = date(*map(int, part["iso"].split("-")))
        elif part["month"]:
            year, has_year = 2000 + int(part["year"] or now.year - 2000), bool(part["year"])
            day = date(year, int(part["month"]), int(part["mday"]))
        elif part["hour"] or part["clock"]:
            clock = (
                time(_HOURS[part["hour"]]) if part["hour"] else _clock(*part.group("clock", "half"))
            )
    if day is None and clock is None:
        raise ValueError(_BEGIN_FIX)
    found = datetime.combine(day or now.date(), clock or time(), now.tzinfo)
    if found.replace(second=0) > now or (day and has_year):
        return found
    return found.replace(year=found.year + 1) if day else found + timedelta(days=1)


def begin(value: str, now: datetime) -> int:
    """Returns a Unix time, or 0 if that has come. `now` with no zone is in the local one."""
    text, present = value.lower(), int(now.timestamp())
    if match := _NOW.fullmatch(text):
        sign, count, unit = match.groups()
        found = present + int(f"{sign or ''}{count or 0}") * _SECONDS[unit or "second"]
    elif match := re.fullmatch(r"uts([0-9]{7,12})", text):
        found = int(match[1])
    else:
        try:
            found = int(_moment(text, now).timestamp())
        except (ValueError, OverflowError):
            raise ValueError(_BEGIN_FIX) from None
    if found > (_LAST_YEAR - 1970) * 365 * 86400:
        raise ValueError("write an earlier time")
    return found if found > present else 0


@dataclass(frozen=True)
class Dependency:
    """A condition names its job as the user did, and has no UID yet."""

    location: str = ""
    conditions: tuple[Condition, ...] = ()
    any_of: bool = False


_KINDS = ("after", "afterany", "aftercorr", "afternotok", "afterok")
_JOB = re.compile(
    r"(?:(?:(?P<cluster>[a-z0-9][a-z0-9._-]{0,62})/)?(?P<id>[0-9]{1,10})"
    r"|(?P<name>[a-z0-9][a-z0-9.-]{0,62}))"
    r"(?:_(?:\*|(?P<task>[0-9]{1,9})))?(?:\+(?P<minutes>[0-9]{1,7}))?"
)


def _conditions(term: str) -> list[Condition]:
    if term == "singleton":
        return [Condition(kind="singleton")]
    kind, *jobs = term.split(":") if ":" in term or term in _KINDS else ("afterany", term)
    if kind not in _KINDS:
        raise ValueError(f"write singleton, or one of {', '.join(_KINDS)} with :JOB after it")
    found = []
    for text in jobs or [""]:
        if not (job := _JOB.fullmatch(text)) or not (job["name"] or int(job["id"])):
            raise ValueError(
                f"after `{kind}:`, write the name that `submit --parsable` prints, or a job's id"
            )
        fields = {**job.groupdict(), "kind": kind, "job_id": job["id"]}
        fields["minutes"] = job["minutes"] if kind == "after" else None  # Slurm ignores the others
        found.append(Condition.model_validate({k: v for k, v in fields.items() if v is not None}))
    return found


def dependency(value: str, location: str) -> Dependency:
    if value in ("", "0"):
        return Dependency()
    if "," in value and "?" in value:
        raise ValueError("join all parts with `,` for all of them, or with `?` for any")
    if sum(map(value.count, ":,?")) > 2 * MAX_CONDITIONS:
        raise ValueError(f"write at most {MAX_CONDITIONS} jobs")
    terms = re.split(r"[,?]", value.lower())
    conditions = (*dict.fromkeys(each for term in terms for each in _conditions(term)),)
    if len(conditions) > MAX_CONDITIONS:
        raise ValueError(f"write at most {MAX_CONDITIONS} jobs")
    return Dependency(location, conditions, "?" in value)
