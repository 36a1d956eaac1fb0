"""Decodes slurmrestd's replies, and turns its errors into: not sent, refused, or unknown."""

import asyncio
import contextlib
import json
import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

import httpx
from pydantic import ValidationError

from bridge.model.errors import (
    BackendError,
    NotSentError,
    OutcomeUnknownError,
    UnreadableError,
)
from bridge.slurmrest.api import decode_errors, wire
from bridge.slurmrest.api.errors import SlurmRefusedError

R = TypeVar("R", bound=wire.Reply)
T = TypeVar("T")
J = TypeVar("J", bound=wire.JobId)
Reader = Callable[[httpx.Response], Awaitable[T]]

_AUTHENTICATION = 1007
# The status may be all there is: with a bad token, `partitions/` lists no error.
_UNAUTHORIZED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.NETWORK_AUTHENTICATION_REQUIRED)
_CONTROLLER_REFUSALS = range(2000, 3000)
_IN_STANDBY = 2027
_NO_DATABASE = 7000
# What a job_submit plugin returns, beside slurmctld's usual refusals: a plain error, a missing time
# limit, or a failure of its Lua script. A call that broke on the way has a code of its own.
_PLUGIN_REFUSALS = {-1, 8000, *range(7400, 7409)}
_PLUGIN_CALLERS = {
    "slurm_submit_batch_job()",
    "slurm_submit_batch_het_job()",
    "slurm_allocate_resources_blocking()",
    "slurm_update_job2()",
}
_LIST = re.compile(r'"jobs"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")


class NoRouteError(NotSentError):
    """A 404 that does not come from slurmctld: a missing API version, or a proxy's page."""


class TokenRejectedError(NotSentError):
    """Slurm does not take the token, or not for the user that the call names."""


def _message(problem: wire.Problem) -> str:
    """Slurm's own text. The description is boilerplate, but where it names the bad value."""
    named = ":" in problem.description or not problem.error
    return (problem.description if named else problem.error).rstrip(".")[:300]


def _failure(status: int, text: str) -> BackendError:
    try:
        problems = wire.Reply.model_validate_json(text).errors
    except ValidationError:
        problems = []
    problem = next((p for p in problems if p.error_number), problems[0] if problems else None)
    code = problem.error_number if problem else 0
    if status in _UNAUTHORIZED or code == _AUTHENTICATION:
        return TokenRejectedError(
            "Slurm rejects the token: it has expired, or is from another cluster"
        )
    if problem is None:
        if status == HTTPStatus.NOT_FOUND:
            return NoRouteError("slurmrestd's address answers 404")
        return OutcomeUnknownError(f"slurmrestd's address answers {status}, and not as Slurm does")
    if code == _IN_STANDBY:
        return NotSentError(_message(problem))
    if code == _NO_DATABASE:
        return OutcomeUnknownError("slurmrestd cannot reach slurmdbd")
    if code in _PLUGIN_REFUSALS and problem.source in _PLUGIN_CALLERS:
        return SlurmRefusedError(
            f"{_message(problem)}, from the site's job_submit plugin; "
            "its own message is in slurmrestd's log, and `sbatch --test-only` shows it",
            code,
        )
    refused = code in _CONTROLLER_REFUSALS or status == HTTPStatus.UNPROCESSABLE_ENTITY
    if refused or (status == HTTPStatus.OK and not code):
        return SlurmRefusedError(_message(problem), code)
    return OutcomeUnknownError(f"slurmrestd reports: {_message(problem)}")


def _without_bad_entries(text: str, model: type[R], error: ValidationError) -> R | None:
    """None unless each fault lies within an entry. Raises UnreadableError for a direct read."""
    kind = model.kind if issubclass(model, wire.ListReply) else "job"
    key, places = f"{kind}s", [each["loc"][:2] for each in error.errors()]
    if not all(place[1:] and place[0] == key for place in places):
        return None
    reply, bad = json.loads(text), {place[1] for place in places}
    names = [decode_errors.name_of(reply[key][index]) for index in sorted(bad)]
    for name in names:
        decode_errors.report(kind, name, error)
    if not issubclass(model, wire.ListReply):
        raise UnreadableError(f"cannot decode job {names[0]}: {decode_errors.cause(error)}")
    rest = [entry for index, entry in enumerate(reply[key]) if index not in bad]
    return model.model_validate({**reply, key: rest, "skipped": names})


def _is_complete(status: int, reply: wire.Reply) -> bool:
    if reply.errors and isinstance(reply, wire.PartitionReply):
        return all(problem.source.startswith("slurmdb_") for problem in reply.errors)
    return status == HTTPStatus.OK and not reply.errors


def decode(status: int, content: bytes | str, model: type[R]) -> R:
    # slurmrestd passes on any bytes in a job's name, and one job must not spoil a whole list.
    text = content.decode(errors="replace") if isinstance(content, bytes) else content
    if status == HTTPStatus.OK or issubclass(model, wire.PartitionReply):
        try:
            reply: R | None = model.model_validate_json(text)
        except ValidationError as error:
            reply = _without_bad_entries(text, model, error)
        if reply and _is_complete(status, reply):
            return reply
    raise _failure(status, text)


def whole(model: type[R]) -> Reader[R]:
    async def read(response: httpx.Response) -> R:
        return decode(response.status_code, await response.aread(), model)

    return read


class JobSplitter:
    """Takes the text of a job list in pieces, and gives each job once it is whole."""

    def __init__(self) -> None:
        self._head: str | None = None  # up to the list's bracket
        self._text = ""
        self._retry_at = 0
        self._decoder = json.JSONDecoder()

    @property
    def rest(self) -> str:
        """The reply without the jobs that have been given."""
        return (self._head or "") + self._text

    def feed(self, piece: str, *, last: bool = False) -> list[object]:
        self._text += piece
        if len(self._text) < self._retry_at and not last:  # or a huge job takes quadratic time
            return []
        if self._head is None and (start := _LIST.search(self._text)):
            self._head, self._text = self._text[: start.end()], self._text[start.end() :]
        found, at = [], 0
        while self._head is not None and (gap := _GAP.match(self._text, at)):
            at = gap.end()
            try:
                job, at = self._decoder.raw_decode(self._text, at)
            except ValueError:  # it is cut short, or the list has ended
                break
            found.append(job)
        self._text = self._text[at:]
        self._retry_at = 2 * len(self._text)
        return found


def _leader_of(raw: object) -> int | None:
    with contextlib.suppress(ValidationError):
        if isinstance(raw, dict):
            return wire.Number.model_validate(raw.get("het_job_id")).value
    return None


def each_job(take: Callable[[wire.Job], None]) -> Reader[wire.Jobs]:
    return each_job_as(wire.Job, take)


def each_job_as(model: type[J], take: Callable[[J], None]) -> Reader[wire.Jobs]:
    """For the full list, which can be larger than our memory. It may fail after some jobs.

    A job that cannot be decoded is skipped, and with it the rest of its heterogeneous job.
    The reader returns the rest of the reply.
    """

    async def read(response: httpx.Response) -> wire.Jobs:
        splitter = JobSplitter()
        components: list[J] = []
        incomplete: set[int | None] = set()

        def feed(piece: str, *, last: bool = False) -> None:
            for raw in splitter.feed(piece, last=last):
                try:
                    job = model.model_validate(raw)
                except ValidationError as error:
                    decode_errors.report("job", decode_errors.name_of(raw), error)
                    incomplete.add(_leader_of(raw))
                else:
                    (components.append if job.het_job_id.value else take)(job)

        async for piece in response.aiter_text():
            feed(piece)
            await asyncio.sleep(0)
        feed("", last=True)
        rest = decode(response.status_code, splitter.rest, wire.Jobs)
        for job in components:
            if job.leader not in incomplete:
                take(job)
        return rest

    return read
