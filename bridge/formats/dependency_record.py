"""What a submitted Job waits for, and how much of that has come to pass.

`submit` writes the record in an annotation of the Job. The bridge and `cancel` add to `met` and
`results`, since an earlier job may be deleted or forgotten while a later one still waits.
"""

import contextlib
from collections.abc import Iterable
from itertools import accumulate, groupby
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bridge.formats.versions import Unreadable, leading_fields, unreadable

MAX_CONDITIONS = 500  # an object's annotations hold 256 KiB
MAX_TASKS = 100_000
_MAX_RESULT_TASKS = 1_000_000  # in all of a record's results, which a user can write too
_VERSION = 1

Kind = Literal["after", "afterany", "aftercorr", "afternotok", "afterok", "singleton"]
UnixTime = Annotated[int, Field(ge=0, lt=2**37)]


def write_ranges(numbers: Iterable[int]) -> str:
    """As in a Job's `completedIndexes`, such as 1,3-5."""
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{each[0]}-{each[-1]}" if each[1:] else str(each[0]) for each in spans)


def read_ranges(text: str) -> list[int]:
    """Raises ValueError."""
    found: list[int] = []
    for first, _, last in (span.partition("-") for span in text.split(",") if span):
        found += range(int(first), int(last or first) + 1)[: MAX_TASKS + 1]
        if len(found) > MAX_TASKS:
            raise ValueError(f"it lists over {MAX_TASKS} tasks")
    return found


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Condition(_Stored):
    """It names a Kubernetes Job in the same namespace, or a native job, or for singleton none."""

    kind: Kind
    name: str = Field("", pattern=r"^([a-z0-9][a-z0-9.-]*)?$", max_length=253)
    uid: str = ""
    job_id: int = 0
    cluster: str = ""
    task: int | None = None  # of an array
    minutes: int = Field(0, ge=0, lt=2**30)

    @property
    def key(self) -> str:
        """Of its job in `results`."""
        return self.uid or f"{self.cluster}/{self.job_id}"

    @property
    def job(self) -> str:
        job = self.name or f"{self.cluster}/{self.job_id}".lstrip("/")
        return job if self.task is None else f"{job}_{self.task}"

    def __str__(self) -> str:
        if self.kind == "singleton":
            return self.kind
        return f"{self.kind}:{self.job}" + (f"+{self.minutes}" if self.minutes else "")


class Result(_Stored):
    """How a job ended, as ranges of its tasks. One that is no array has the task 0."""

    succeeded: str = ""
    failed: str = ""
    is_array: bool = False
    unknown: str = ""  # why that cannot be told


class Record(_Stored):
    v: Literal[1]
    begin: UnixTime = 0
    conditions: tuple[Condition, ...] = Field((), max_length=MAX_CONDITIONS)
    any_of: bool = False
    cancels: bool = False  # its pods are deleted if it can never be met
    sequence: int = 0  # among the Jobs of its job name, since creation times are whole seconds
    met: dict[int, UnixTime] = {}  # since when, by the condition's position
    results: dict[str, Result] = {}

    @property
    def dependency(self) -> str:
        """As sbatch takes it."""
        return ("?" if self.any_of else ",").join(map(str, self.conditions))


def encode(record: Record) -> str:
    return record.model_dump_json(exclude_defaults=True)


def decode(text: str) -> Record | Unreadable:
    with contextlib.suppress(ValidationError, ValueError):
        record = Record.model_validate_json(text)
        counts = (len(read_ranges(f"{r.succeeded},{r.failed}")) for r in record.results.values())
        if all(total <= _MAX_RESULT_TASKS for total in accumulate(counts)):
            return record
    return unreadable(leading_fields(text).get("v"), _VERSION)
