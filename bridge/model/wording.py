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

# What a message quotes from a user or from the back end. The one group makes `split` keep it.
_QUOTED = re.compile(
    r"""(
        \([A-Z_]+:\ .*\)  # a job's state, with a note that may hold anything
      | (?<=\ refused\ the\ job:\ ).*(?=\.\ It\ asked\ for\ )
      | \([^()]*\)
      | (?<!\w)'(?:[^'\\]|\\.)*'
      | "(?:[^"\\]|\\.)*"
      | `[^`]*`
    )""",
    re.VERBOSE | re.DOTALL,
)
_NAME_ENDS = r"(?![\w/=-]|\.\w)"


@dataclass(frozen=True, slots=True)
class Wording:
    name: str  # for messages. No decision may depend on it
    job_id: Callable[[int], str] = str
    phrases: tuple[tuple[str, str], ...] = ()  # patterns, each with what takes its place
    release: str = "scontrol release {}"  # the command that lifts a job's hold

    def of(self, text: str) -> str:
        if not self.phrases:
            return text
        parts = _QUOTED.split(text)
        parts[::2], parts[1::2] = map(self._prose, parts[::2]), map(self._quote, parts[1::2])
        return "".join(parts)

    def _prose(self, text: str) -> str:
        for pattern, replacement in self.phrases:
            text = re.sub(pattern, replacement, text)
        return re.sub(r"(?<=\bjob )[0-9]{1,20}\b", lambda match: self.job_id(int(match[0])), text)

    def _quote(self, text: str) -> str:
        match = re.fullmatch(r"`scontrol release ([0-9]{1,20})`", text)
        return f"`{self.release.format(self.job_id(int(match[1])))}`" if match else text


SLURM = Wording("Slurm")
FLUX = Wording(
    "Flux",
    flux_ids.write,
    (
        (rf"(?<![\w./=-])Slurm{_NAME_ENDS}(?! time\b| before [0-9])", "Flux"),
        (rf"\b([Tt]he|[Nn]o|its|that) partition{_NAME_ENDS}", r"\1 queue"),
    ),
    "flux job urgency {} default",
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
