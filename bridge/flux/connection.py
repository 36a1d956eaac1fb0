"""Requests to a broker over its local socket, each with a deadline."""

import asyncio
import contextlib
import itertools
import json
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TypeVar

import structlog
from pydantic import BaseModel, ValidationError

from bridge.flux import frames, wire
from bridge.flux.frames import Message
from bridge.model.errors import (
    BackendError,
    NotSentError,
    OutcomeUnknownError,
    RefusedError,
    UnreadableError,
)
from bridge.model.text import shortened
from bridge.observe import metrics

log = structlog.get_logger()

M = TypeVar("M", bound=BaseModel)

_MAX_ERROR = 300
_TAGS = 2**31
_CHUNK_BYTES = 2**16


class FluxRefusedError(RefusedError):
    def __init__(self, response: Message) -> None:
        text = " ".join(response.payload.decode(errors="replace").split())
        super().__init__(shortened(text, _MAX_ERROR) or os.strerror(response.code))
        self.errno = response.code


def parse(response: Message, model: type[M]) -> M:
    if response.code:
        raise FluxRefusedError(response)
    try:
        return model.model_validate_json(frames.shallow(response.payload) or b"{}")
    except ValidationError:
        raise UnreadableError(
            f"the broker's answer to {response.topic} is not as expected"
        ) from None


async def next_message(reader: asyncio.StreamReader) -> Message:
    """Any user can make a job's entry too large, so that must not cost the connection."""
    try:
        length = frames.body_length(await reader.readexactly(frames.PREFIX_BYTES))
    except frames.TooLargeError as error:
        for left in range(error.before_header, 0, -_CHUNK_BYTES):
            await reader.readexactly(min(left, _CHUNK_BYTES))
        return frames.unreadable(await reader.readexactly(frames.HEADER_BYTES))
    return frames.decode(await reader.readexactly(length))


class Connection:
    """It is open only within `opened`, and can be opened again."""

    def __init__(self, uri: str, timeout: float = 30) -> None:
        self.uri = uri
        self.may_write: Callable[[], bool] = lambda: True
        self._timeout = timeout
        self._writer: asyncio.StreamWriter | None = None
        self._tags = itertools.count()
        self._calls: dict[int, tuple[float, asyncio.Future[Message]]] = {}  # the oldest first
        self._streams: dict[int, Callable[[Message], None]] = {}
        self._broken: asyncio.Future[BackendError] | None = None
        self._closed_at = 0.0  # what `answered_at` was then

    @property
    def answered_at(self) -> float:
        """Now, unless a call is waiting or it is closed. Nothing is sent to find this out."""
        if self._writer is None:
            return self._closed_at
        return next((at for at, _ in self._calls.values()), time.monotonic())

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        return await asyncio.open_unix_connection(self.uri.removeprefix("local://"))

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Raises NotSentError if the broker cannot be reached, or does not admit us."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(self._timeout / 3):
                    reader, writer = await self._connect()
                    stack.callback(writer.transport.abort)
                    verdict = (await reader.readexactly(1))[0]
            except (OSError, EOFError) as error:
                cause = os.strerror(code) if (code := getattr(error, "errno", 0)) else "no answer"
                raise NotSentError(f"cannot connect to {self.uri}: {cause}") from None
            if verdict:
                raise NotSentError(
                    f"the broker at {self.uri} does not admit the user {os.getuid()}: "
                    f"{os.strerror(verdict)}; run as the owner of the Flux instance"
                )
            self._writer, self._broken = writer, asyncio.get_running_loop().create_future()
            stack.callback(asyncio.create_task(self._read(reader)).cancel)
            stack.callback(self.close, OutcomeUnknownError("the connection was closed"))
            yield

    async def wait_until_broken(self) -> BackendError:
        return await asyncio.shield(self._broken) if self._broken else NotSentError("not open")

    def close(self, cause: BackendError) -> None:
        """Each call in flight fails with an unknown outcome."""
        self._closed_at, self._writer = self.answered_at, None
        self._streams.clear()
        for _, future in self._calls.values():
            if not future.done():
                future.set_exception(OutcomeUnknownError(str(cause)))
        if self._broken and not self._broken.done():
            self._broken.set_result(cause)

    async def _read(self, reader: asyncio.StreamReader) -> None:
        """Messages are handled in their order, so a reply follows all the events before it."""
        try:
            while True:
                message = await next_message(reader)
                if message.kind != frames.RESPONSE:
                    continue
                if listener := self._streams.get(message.tag):
                    listener(message)
                elif (call := self._calls.get(message.tag)) and not call[1].done():
                    call[1].set_result(message)
        except (OSError, EOFError):
            self.close(OutcomeUnknownError("the connection to the broker broke"))
        except frames.FrameError as error:
            self.close(OutcomeUnknownError(f"cannot read from {self.uri}: {error}"))
        except BackendError as error:
            self.close(error)
        except Exception:  # no cache may pass for current after a listener has failed
            log.exception("unexpected error; will connect again")
            self.close(OutcomeUnknownError("an event from the broker could not be handled"))

    def _send(
        self, topic: str, body: Mapping[str, object], user: int | None, *, streaming: bool
    ) -> int:
        if self._writer is None:
            raise NotSentError(f"there is no connection to {self.uri}")
        tag = next(self._tags) % _TAGS + 1
        message = Message(
            kind=frames.REQUEST,
            topic=topic,
            payload=json.dumps(body, separators=(",", ":")).encode(),
            tag=tag,
            code=0,  # the rank; the `resource` module of any other has no journal and no drains
            user=frames.ANY if user is None else user,
            role=0 if user is None else frames.OWNER_ROLE,
            streaming=streaming,
        )
        self._writer.write(frames.encode(message))
        return tag

    def follow(
        self, topic: str, body: Mapping[str, object], listener: Callable[[Message], None]
    ) -> None:
        """Call `listener` with each response. A BackendError from it closes the connection."""
        self._streams[self._send(topic, body, None, streaming=True)] = listener

    async def read(
        self, topic: str, body: Mapping[str, object], model: type[M], *, user: int | None = None
    ) -> M:
        """With `user`, the broker takes the call as that user's, which only its owner can do."""
        tag, outcome = self._send(topic, body, user, streaming=False), "failed"
        began, future = self._calls[tag] = time.monotonic(), asyncio.Future[Message]()
        try:
            async with asyncio.timeout(self._timeout):
                response = await future
            outcome = "refused" if response.code else "ok"
        except TimeoutError:
            error = OutcomeUnknownError(f"no answer from the broker in {self._timeout:g} s")
            self.close(error)  # its journal is silent too, and so cannot be trusted
            raise error from None
        finally:
            del self._calls[tag]
            metrics.SLURM_REQUESTS.labels(topic, outcome).inc()
            metrics.SLURM_SECONDS.labels(topic).observe(time.monotonic() - began)
        return parse(response, model)

    def check_may_write(self) -> None:
        if not self.may_write():
            raise NotSentError("this replica is no longer the leader")

    async def write(
        self, topic: str, body: Mapping[str, object], *, user: int | None = None
    ) -> None:
        self.check_may_write()
        await self.read(topic, body, wire.Empty, user=user)
