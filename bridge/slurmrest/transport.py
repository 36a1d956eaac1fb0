"""An httpx transport over aiohttp, whose parser is compiled and so costs far less."""

import ssl
from collections.abc import AsyncIterator

import aiohttp
import httpx

_IDLE_SECONDS = 5  # well short of when a server would close a connection under a request


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.content.iter_any():
            yield chunk

    async def aclose(self) -> None:
        self._response.release()  # which closes the connection unless all has been read


class Transport(httpx.AsyncBaseTransport):
    """It raises aiohttp's errors."""

    def __init__(self, socket: str | None, tls: ssl.SSLContext | None, connect: float) -> None:
        self._socket = socket
        self._tls = tls
        self._timeout = aiohttp.ClientTimeout(connect=connect)
        self._session: aiohttp.ClientSession | None = None

    def _open(self) -> aiohttp.ClientSession:
        connector = (
            aiohttp.UnixConnector(self._socket, keepalive_timeout=_IDLE_SECONDS)
            if self._socket
            else aiohttp.TCPConnector(ssl=self._tls or True, keepalive_timeout=_IDLE_SECONDS)
        )
        return aiohttp.ClientSession(
            connector=connector,
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Content-Type",),
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._session = self._session or self._open()
        response = await self._session.request(
            request.method,
            str(request.url),
            headers=request.headers.multi_items(),
            data=request.content or None,
            allow_redirects=False,
        )
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
