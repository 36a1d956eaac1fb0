"""Puts a message in the words of the back end that it is about.

Reasons are written in Slurm's words. All work for one cluster runs within its `speaking`, and
what is shown on a pod passes through `worded`.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from bridge.formats import flux_ids


@dataclass(frozen=True, slots=True)
class Wording:
    name: str  # for messages. No decision may depend on it
    job_id: Callable[[int], str] = str
    phrases: tuple[tuple[str, str], ...] = ()  # patterns, each with what takes its place

    def of(self, text: str) -> str:
        if not self.phrases:
            return text
        for pattern, replacement in self.phrases:
            text = re.sub(pattern, replacement, text)
        ids = rf"({self.name} job |job urgency )([0-9]{{1,20}})\b"
        return re.sub(ids, lambda match: match[1] + self.job_id(int(match[2])), text)


SLURM = Wording("Slurm")
FLUX = Wording(
    "Flux",
    flux_ids.write,
    (
        (r"\bSlurm\b", "Flux"),
        (r"`scontrol release ([0-9]+)`", r"`flux job urgency \1 default`"),
        (r"(?<=[ ])(?<!`)partition(?=s?[ .,:])", "queue"),
    ),
)
BY_BACKEND = {"": SLURM, "flux": FLUX}  # by a job's `backend`

_current = ContextVar("wording", default=SLURM)


@contextmanager
def speaking(wording: Wording) -> Iterator[None]:
    token = _current.set(wording)
    try:
        yield
    finally:
        _current.reset(token)


def worded(text: str) -> str:
    return _current.get().of(text)
