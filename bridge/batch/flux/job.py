"""What a script or a jobspec asks for, in Flux's words, and what cannot be done of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from bridge.model.errors import InputError
from bridge.model.text import quoted

T = TypeVar("T")

_MAX_LISTED = 20


@dataclass(frozen=True)
class Option:
    subject: str  # such as "job.sh, line 3: --queue"
    name: str  # the long name that `flux batch` has for it
    value: str = ""

    def parsed(self, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.value)
        except ValueError as error:
            raise InputError(f"{self.subject} is {quoted(self.value)}: {error}.") from None


@dataclass(frozen=True, kw_only=True)
class FluxJob:
    name: str  # the job's, unless an option gives another
    options: Sequence[Option]
    script: bytes | None  # without one, `arguments` is a command, which each task runs
    arguments: tuple[str, ...] = ()
    tasks: int | None = None  # of a command, over all nodes
    environment: Mapping[str, Option] | None = None  # the submitter's, which only a jobspec has


class UnsupportedError(Exception):
    """Flux would accept it, but no pod can have it. The text says what to do instead."""


@dataclass
class Report:
    """Collects the refusals, so that one edit can fix them all."""

    force: bool
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def skip(self, subject: str, instead: str = "") -> None:
        self.notes.append(f"{subject} is left out{instead and '; '}{instead}.")

    def refuse(self, subject: str, instead: str = "", *, forced: str = "is left out") -> None:
        if self.force:
            self.notes.append(f"{subject} {forced}{instead and '; '}{instead}.")
        else:
            self.refusals.append(f"{subject} cannot be honoured; {instead or 'remove it'}.")

    def close(self) -> tuple[str, ...]:
        """Returns the notes. Raises InputError if anything was refused."""
        if self.refusals:
            last = "With --force, the job is submitted all the same."
            raise InputError("\n".join([*_first(self.refusals), last]))
        return _first(self.notes)


def _first(lines: Sequence[str]) -> tuple[str, ...]:
    rest = len(lines) - _MAX_LISTED
    return (*lines[:_MAX_LISTED], *([f"And {rest} more."] if rest > 0 else []))
