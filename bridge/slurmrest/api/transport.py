"""An httpx transport on asyncio and llhttp, since no HTTP library that we measured will do.

A pod takes about 3 calls to Slurm and 7 ms of CPU in all. This is the CPU time of a call that reads
or updates a job, against slurmrestd 26.05 on Python 3.11:

    Client               1 connection    8 connections
    this module          0.34 ms         0.20 ms
    httpx 0.29           1.61 ms         1.86 ms
    httpx2 2.18          1.00 ms         0.56 ms

So httpx's own transport would add about 70% to the cost of a pod, and httpx2's about 15%.

Three more clients are nearly as fast as this one. But slurmrestd sends a second reply after an
error, and aiohttp 3.14 then drops both, so that a refusal would become an unknown outcome. And
pyqwest 0.16 and pyreqwest 0.15 refuse the self-signed certificate that `openssl req -x509` makes.
"""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable
from typing import cast

import httptools
import httpx

_IDLE_SECONDS = 5  # well short of when a server would close a connection under a request
_MAX_UNREAD = 2**18  # bytes
_FRAMING = (b"content-length", b"transfer-encoding")


class _Reply:
    """The parser's callbacks. Of several replies, it keeps the first that is final."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.status = 0  # until the head is complete
        self._framed = False  # or its body ends when the connection does
        self.unread = bytearray()
        self.complete = self.reusable = False

    def on_message_begin(self) -> None:
        if self.complete:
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
        self.complete = self.status > 0
        # A second reply that comes late must never pass for the answer to the next request.
        self.reusable = self.status == httpx.codes.OK and self.parser.should_keep_alive()

    def on_close(self) -> None:
        self.complete |= self.status > 0 and not self._framed


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._socket: asyncio.Transport
        self._reply: _Reply | None = None  # None while it is idle
        self._head_bytes = 0
        self._changed = asyncio.Event()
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
        if self._head_bytes > _MAX_UNREAD:
            self.close()
        elif reply.complete:
            self._changed.set()
        elif len(reply.unread) > _MAX_UNREAD:
            self._socket.pause_reading()
            self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._reply and not (exc or self._closed):
            self._reply.on_close()
        self._closed = True
        self._changed.set()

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
        while not reply.complete and len(reply.unread) <= _MAX_UNREAD:
            if self._closed:
                raise ConnectionResetError
            self._changed.clear()
            await self._changed.wait()
        piece = bytes(reply.unread)
        reply.unread.clear()
        if not self._closed:
            self._socket.resume_reading()
        return piece

    def mark_idle(self) -> bool:
        """Returns whether it can carry another request."""
        reply, self._reply, self._idle_since = self._reply, None, time.monotonic()
        return reply is not None and reply.reusable

    @property
    def is_fresh(self) -> bool:
        closing = self._closed or self._socket.is_closing()
        return not closing and time.monotonic() - self._idle_since < _IDLE_SECONDS

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        self._socket.abort()


class _Body(httpx.AsyncByteStream):
    def __init__(
        self,
        first: bytes,
        connection: _Connection,
        reply: _Reply,
        release: Callable[[_Connection], None],
    ) -> None:
        self._first, self._connection, self._reply, self._release = (
            first,
            connection,
            reply,
            release,
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first
        while self._reply.unread or not self._reply.complete:
            yield await self._connection.receive(self._reply)

    async def aclose(self) -> None:
        self._release(self._connection)


class Transport(httpx.AsyncBaseTransport):
    """Raises httpx.ConnectError if nothing was sent, and else OSError.

    It sends a request's target and headers as they are, so the caller must have quoted them.
    Of a reply it gives the status and the body.
    """

    def __init__(self, socket: str | None, tls: ssl.SSLContext | None, connect: float) -> None:
        self._socket = socket
        self.tls = tls
        self._connect_seconds = connect
        self._idle: list[_Connection] = []

    async def _acquire(self, url: httpx.URL) -> _Connection:
        while self._idle:
            if (connection := self._idle.pop()).is_fresh:
                return connection
            connection.close()
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._connect_seconds):
                if self._socket:
                    return (await loop.create_unix_connection(_Connection, self._socket))[1]
                port = url.port or (443 if self.tls else 80)
                return (await loop.create_connection(_Connection, url.host, port, ssl=self.tls))[1]
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError("cannot connect") from error

    def _release(self, connection: _Connection) -> None:
        if connection.mark_idle():
            self._idle.append(connection)
        else:
            connection.close()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connection = await self._acquire(request.url)
        try:
            reply = connection.send(request)
            first = await connection.receive(reply)
        except BaseException:
            connection.close()
            raise
        if reply.complete:
            self._release(connection)
            return httpx.Response(reply.status, content=first)
        body = _Body(first, connection, reply, self._release)
        return httpx.Response(reply.status, stream=body)

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().close()
