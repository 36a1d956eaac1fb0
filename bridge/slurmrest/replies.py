"""Decodes slurmrestd's replies, and sorts its errors by what they prove."""

import asyncio
import codecs
import json
import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TypeVar

import httpx
from pydantic import ValidationError

from bridge.model.errors import NotSentError, OutcomeUnknownError, RefusedError, SlurmError
from bridge.observe import metrics
from bridge.slurmrest import wire

R = TypeVar("R", bound=wire.Reply)
T = TypeVar("T")
Reader = Callable[[httpx.Response], Awaitable[T]]

_AUTHENTICATION = 1007
# The status may be all there is: with a bad token, `partitions/` lists no error.
_NOT_LET_IN = (HTTPStatus.UNAUTHORIZED, HTTPStatus.NETWORK_AUTHENTICATION_REQUIRED)
_CONTROLLER_VERDICTS = range(2000, 3000)
_IN_STANDBY = 2027
_LIST = re.compile(r'"jobs"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")


class NoRouteError(NotSentError):
    """A 404 that is not Slurm's verdict on anything: a missing API version, or a proxy's page."""


def _words(problem: wire.Problem) -> str:
    """Slurm's own text. The description is boilerplate, but where it names the bad value."""
    named = ":" in problem.description or not problem.error
    return (problem.description if named else problem.error).rstrip(".")[:300]


def _failure(status: int, text: str) -> SlurmError:
    try:
        problems = wire.Reply.model_validate_json(text).errors
    except ValidationError:
        problems = []
    problem = next((p for p in problems if p.error_number), problems[0] if problems else None)
    code = problem.error_number if problem else 0
    if status in _NOT_LET_IN or code == _AUTHENTICATION:
        metrics.TOKEN_REJECTED.set(1)
        return NotSentError("Slurm rejects the token: it has expired, or is from another cluster")
    if problem is None:
        if status == HTTPStatus.NOT_FOUND:
            return NoRouteError("slurmrestd's address answers 404")
        return OutcomeUnknownError(f"slurmrestd's address answers {status}, and not as Slurm does")
    if code == _IN_STANDBY:
        return NotSentError(_words(problem))
    verdict = code in _CONTROLLER_VERDICTS or status == HTTPStatus.UNPROCESSABLE_ENTITY
    if verdict or (status == HTTPStatus.OK and not code):
        return RefusedError(_words(problem), code)
    return OutcomeUnknownError(f"slurmrestd reports: {_words(problem)}")


def decode(status: int, content: bytes | str, model: type[R]) -> R:
    # slurmrestd passes on any bytes in a job's name, and one job must not spoil a whole list.
    text = content.decode(errors="replace") if isinstance(content, bytes) else content
    if status == HTTPStatus.OK:
        try:
            reply = model.model_validate_json(text)
        except ValidationError:
            pass
        else:
            if not reply.errors:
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
        if len(self._text) < self._retry_at and not last:  # or a vast job would cost its square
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


def each_job(take: Callable[[wire.Job], None]) -> Reader[None]:
    """For the full list, which can be larger than our memory. It may fail after some jobs."""

    async def read(response: httpx.Response) -> None:
        splitter, text = JobSplitter(), codecs.getincrementaldecoder("utf-8")("replace")

        def feed(piece: bytes, *, last: bool = False) -> None:
            for raw in splitter.feed(text.decode(piece, last), last=last):
                try:
                    take(wire.Job.model_validate(raw))
                except ValidationError:
                    raise _failure(response.status_code, "") from None

        async for piece in response.aiter_bytes():
            feed(piece)
            await asyncio.sleep(0)
        feed(b"", last=True)
        decode(response.status_code, splitter.rest, wire.Jobs)

    return read
