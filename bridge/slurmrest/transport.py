"""An httpx transport on asyncio's streams. httpx's own costs several times as much.

aiohttp will not do: after an error, slurmrestd sends a second reply, and aiohttp then drops both.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable

import h11
import httpx

_IDLE_SECONDS = 5  # well short of when a server would close a connection under a request
_CHUNK = 2**16


class _Line:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.CLIENT)
        self._idle_since = 0.0
        self._early: asyncio.Task[bytes] | None = None  # hears whatever comes while it is idle

    def send(self, request: httpx.Request) -> None:
        head = h11.Request(
            method=request.method, target=request.url.raw_path, headers=request.headers.raw
        )
        events = (head, h11.Data(request.content), h11.EndOfMessage())
        self._writer.write(b"".join(self._http.send(each) or b"" for each in events))

    async def receive(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            early, self._early = self._early, None
            self._http.receive_data(await (early or self._reader.read(_CHUNK)))
        return event

    def rest(self) -> bool:
        """Returns whether it can carry another request."""
        done = self._http.our_state is h11.DONE and self._http.their_state is h11.DONE
        if not done or self._http.trailing_data[0]:
            return False
        self._http.start_next_cycle()
        self._idle_since = time.monotonic()
        self._early = asyncio.create_task(self._reader.read(_CHUNK))
        self._early.add_done_callback(lambda task: task.cancelled() or task.exception())
        return True

    @property
    def is_fresh(self) -> bool:
        quiet = self._early is not None and not self._early.done() and not self._reader.at_eof()
        return quiet and time.monotonic() - self._idle_since < _IDLE_SECONDS

    def close(self) -> None:
        if self._early:
            self._early.cancel()
        self._writer.transport.abort()


class _Body(httpx.AsyncByteStream):
    def __init__(self, line: _Line, give_back: Callable[[_Line], None]) -> None:
        self._line, self._give_back = line, give_back

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._line.receive(), h11.Data):
            yield bytes(event.data)

    async def aclose(self) -> None:
        self._give_back(self._line)


class Transport(httpx.AsyncBaseTransport):
    """Raises httpx.ConnectError if nothing was sent, and else OSError or h11.ProtocolError."""

    def __init__(self, socket: str | None, tls: ssl.SSLContext | None, connect: float) -> None:
        self._socket = socket
        self._tls = tls
        self._connect_seconds = connect
        self._idle: list[_Line] = []

    async def _take(self, url: httpx.URL) -> _Line:
        while self._idle:
            if (line := self._idle.pop()).is_fresh:
                return line
            line.close()
        try:
            async with asyncio.timeout(self._connect_seconds):
                if self._socket:
                    return _Line(*await asyncio.open_unix_connection(self._socket))
                port = url.port or (443 if self._tls else 80)
                return _Line(*await asyncio.open_connection(url.host, port, ssl=self._tls))
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError("cannot connect") from error

    def _give_back(self, line: _Line) -> None:
        if line.rest():
            self._idle.append(line)
        else:
            line.close()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        line = await self._take(request.url)
        try:
            line.send(request)
            while isinstance(head := await line.receive(), h11.InformationalResponse):
                pass
            if not isinstance(head, h11.Response):
                raise ConnectionResetError
        except BaseException:
            line.close()
            raise
        # That second reply must never pass for the answer to the next request.
        body = _Body(line, self._give_back if head.status_code == httpx.codes.OK else _Line.close)
        return httpx.Response(head.status_code, headers=head.headers.raw_items(), stream=body)

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()
