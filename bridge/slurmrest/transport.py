"""An httpx transport on asyncio and llhttp. httpx's own costs several times as much.

aiohttp will not do: after an error, slurmrestd sends a second reply, and aiohttp then drops both.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable
from typing import cast

import httptools
import httpx

_IDLE_SECONDS = 5  # well short of when a server would close a connection under a request
_MOST_UNREAD = 2**18  # bytes
_FRAMING = (b"content-length", b"transfer-encoding")


class _Reply:
    """Hears from the parser. Of several replies, it takes the first that is final."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.status = 0  # until the head is whole
        self._framed = False  # or its body ends when the connection does
        self.unread = bytearray()
        self.whole = self.reusable = False

    def on_message_begin(self) -> None:
        if self.whole:
            raise ValueError("a second reply")  # which stops the parser
        self._framed = False

    def on_header(self, name: bytes, _value: bytes) -> None:
        self._framed |= name.lower() in _FRAMING

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= httpx.codes.OK:
            self.status = status

    def on_body(self, piece: bytes) -> None:
        self.unread += piece

    def on_message_complete(self) -> None:
        self.whole = self.status > 0
        # A second reply that comes late must never pass for the answer to the next request.
        self.reusable = self.status == httpx.codes.OK and self.parser.should_keep_alive()

    def on_close(self) -> None:
        self.whole |= self.status > 0 and not self._framed


class _Line(asyncio.Protocol):
    """One connection."""

    def __init__(self) -> None:
        self._socket: asyncio.Transport
        self._reply: _Reply | None = None  # None while it is idle
        self._head_bytes = 0
        self._news = asyncio.Event()
        self._closed = False
        self._idle_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if (reply := self._reply) is None:
            self.close()
            return
        try:
            reply.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
            return
        self._head_bytes = 0 if reply.status else self._head_bytes + len(data)
        if self._head_bytes > _MOST_UNREAD:
            self.close()
        elif reply.whole:
            self._news.set()
        elif len(reply.unread) > _MOST_UNREAD:
            self._socket.pause_reading()
            self._news.set()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._reply and not (exc or self._closed):
            self._reply.on_close()
        self._closed = True
        self._news.set()

    def send(self, request: httpx.Request) -> _Reply:
        target = request.extensions.get("target") or request.url.raw_path
        start = b"%s %s HTTP/1.1" % (request.method.encode(), target)
        lines = (start, *map(b": ".join, request.headers.raw), b"", request.content)
        self._reply = _Reply()
        if not self._closed:
            self._socket.write(b"\r\n".join(lines))
        return self._reply

    async def receive(self, reply: _Reply) -> bytes:
        """The rest of the body, or else a large piece of it."""
        while not reply.whole and len(reply.unread) <= _MOST_UNREAD:
            if self._closed:
                raise ConnectionResetError
            self._news.clear()
            await self._news.wait()
        piece = bytes(reply.unread)
        reply.unread.clear()
        if not self._closed:
            self._socket.resume_reading()
        return piece

    def rest(self) -> bool:
        """Returns whether it can carry another request."""
        reply, self._reply, self._idle_since = self._reply, None, time.monotonic()
        return reply is not None and reply.reusable

    @property
    def is_fresh(self) -> bool:
        closing = self._closed or self._socket.is_closing()
        return not closing and time.monotonic() - self._idle_since < _IDLE_SECONDS

    def close(self) -> None:
        self._closed = True
        self._news.set()
        self._socket.abort()


class _Body(httpx.AsyncByteStream):
    def __init__(
        self, first: bytes, line: _Line, reply: _Reply, give_back: Callable[[_Line], None]
    ) -> None:
        self._first, self._line, self._reply, self._give_back = first, line, reply, give_back

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first
        while self._reply.unread or not self._reply.whole:
            yield await self._line.receive(self._reply)

    async def aclose(self) -> None:
        self._give_back(self._line)


class Transport(httpx.AsyncBaseTransport):
    """Raises httpx.ConnectError if nothing was sent, and else OSError.

    It sends a request's target and headers as they are, so the caller must have quoted them.
    Of a reply it gives the status and the body.
    """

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
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._connect_seconds):
                if self._socket:
                    return (await loop.create_unix_connection(_Line, self._socket))[1]
                port = url.port or (443 if self._tls else 80)
                return (await loop.create_connection(_Line, url.host, port, ssl=self._tls))[1]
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
            reply = line.send(request)
            first = await line.receive(reply)
        except BaseException:
            line.close()
            raise
        if reply.whole:
            self._give_back(line)
            return httpx.Response(reply.status, content=first)
        body = _Body(first, line, reply, self._give_back)
        return httpx.Response(reply.status, stream=body)

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()
