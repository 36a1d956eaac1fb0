"""Raw requests to the API server, each with a deadline, and statuses as our own errors."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import aiohttp
import structlog

from bridge.k8s import replies
from bridge.k8s.client_library import ApiClient
from bridge.k8s.credentials import Refresh
from bridge.model.errors import BridgeError
from bridge.observe import metrics

log = structlog.get_logger()

Json = dict[str, Any]

JSON = "application/json"
MERGE = "application/merge-patch+json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

_TIME_LIMIT = 30
_PAGE = 500
_REFRESH_SECONDS = 60
_MAX_RETRIES = 10
_RETRY_WITHIN = 20


class KubeError(BridgeError):
    """The API server gave no usable answer. A write may still have happened."""


class NoRouteError(KubeError):
    """A 404 in plain text, from a proxy or for an API that is not served.

    It does not mean that the object is absent.
    """


class RejectedError(KubeError):
    """The API server refused the request."""


class NotFoundError(RejectedError):
    """The object does not exist."""


class ConflictError(RejectedError):
    """The object is no longer the one that we saw."""


class ExpiredError(RejectedError):
    """A watch or a list cannot go on from that version."""


def status_error(code: int, body: object) -> KubeError:
    if not isinstance(body, dict) or body.get("kind") != "Status":
        kind = NoRouteError if code == HTTPStatus.NOT_FOUND else KubeError
        return kind(f"the API server's address answers {code}, and not as Kubernetes does")
    kinds: dict[int, type[KubeError]] = {
        400: RejectedError, 403: RejectedError, 404: NotFoundError, 409: ConflictError,
        410: ExpiredError, 422: RejectedError,
    }  # fmt: skip
    return kinds.get(code, KubeError)(str(body.get("message", code)))


def _cause(error: Exception) -> str:
    """aiohttp's own text for these has the proxy's URL, with its password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answers {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientResponseError):
        return error.message or type(error).__name__
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return "its address, or the proxy's in HTTPS_PROXY or HTTP_PROXY, is not a valid URL"
    return str(error)


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    """As in client-go, only on a 429 or a 5xx, and only in seconds."""
    code, text = response.status, response.headers.get("Retry-After", "")
    transient = code == HTTPStatus.TOO_MANY_REQUESTS or code >= HTTPStatus.INTERNAL_SERVER_ERROR
    return int(text[:9]) if transient and text.isdecimal() else None


@dataclass(frozen=True, slots=True)
class _Request:
    method: str
    path: str
    query: Mapping[str, str] | None
    headers: Mapping[str, str]
    body: object = None
    fenced: bool = False  # only the leader may send it


class Api:
    def __init__(self, client: ApiClient, refresh: Refresh | None = None) -> None:
        self._client = client
        self._in_use: Counter[ApiClient] = Counter()
        self._refresh = refresh
        self.may_write: Callable[[], bool] = lambda: True
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS

    async def close(self) -> None:
        for client in {self._client, *self._in_use}:
            await client.close()

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        fenced: bool = True,
    ) -> Json:
        headers = {"Accept": accept, "Content-Type": content_type}
        request = _Request(method, path, query, headers, body, fenced and method != "GET")
        async with self._open(request, _TIME_LIMIT) as response:
            if (reply := replies.parse(await response.read())) is None:
                raise status_error(response.status, None)
            return reply

    async def pages(
        self, path: str, query: Mapping[str, str], accept: str = JSON
    ) -> AsyncIterator[Json]:
        query = {**query, "limit": str(_PAGE)}
        while True:
            page = await self.call("GET", path, query=query, accept=accept)
            items = page.get("items", {})  # an empty list of metadata has null
            if not isinstance(items, list | None) or not page.get("metadata"):
                raise status_error(200, None)
            yield {**page, "items": items or []}
            if not (token := page["metadata"].get("continue")):
                return
            query = {**query, "continue": token}

    @asynccontextmanager
    async def lines(
        self, path: str, query: Mapping[str, str], limit: float | None, accept: str
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a long reply, each with its newline if it has one."""

        async def split(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
            pending = b""
            async for chunk in response.content.iter_any():  # readline() has a size limit
                *whole, pending = (pending + chunk).split(b"\n")
                for line in whole:
                    yield line + b"\n"
            if pending:
                yield pending

        async with self._open(_Request("GET", path, query, {"Accept": accept}), limit) as response:
            yield split(response)

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], limit: float, accept: str = JSON
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """JSON lines. One that is cut short is dropped."""

        async def parse(lines: AsyncIterator[bytes]) -> AsyncIterator[Json]:
            async for line in lines:
                if line.endswith(b"\n") and not line.isspace():
                    if (value := replies.parse(line)) is None:
                        raise status_error(HTTPStatus.OK, None)
                    yield value

        async with self.lines(path, query, limit, accept) as lines:
            yield parse(lines)

    async def _renew_credentials(self) -> None:
        """Token files and client certificates rotate, and what exec plugins give expires."""
        if self._refresh and time.monotonic() >= self._refresh_at:
            self._refresh_at = time.monotonic() + _REFRESH_SECONDS
            try:
                renewed = await self._refresh()
            except Exception as error:  # noqa: BLE001 - the old ones may still be good
                log.warning("cannot renew the Kubernetes credentials", error=type(error).__name__)
            else:
                if renewed:
                    replaced, self._client = self._client, renewed
                    await self._close_if_retired(replaced)

    async def _close_if_retired(self, client: ApiClient) -> None:
        """Requests and watches that began with an old certificate run to their end."""
        if client is not self._client and not self._in_use[client]:
            del self._in_use[client]
            await client.close()

    @asynccontextmanager
    async def _send(self, request: _Request) -> AsyncIterator[aiohttp.ClientResponse]:
        """Bypasses the library's `call_api`, which would search each body for generated models."""
        await self._renew_credentials()
        if request.fenced and not self.may_write():
            raise KubeError("this replica is no longer the leader")
        client: Any = self._client
        self._in_use[client] += 1
        code, url = "none", client.configuration.host + request.path
        headers = {**request.headers, "User-Agent": "slurm-bridge"}  # our name in managedFields
        try:
            if token := await client.configuration.get_api_key_with_prefix("BearerToken"):
                headers["Authorization"] = token
            async with await client.rest_client.request(
                request.method, url, request.query, headers, request.body, _preload_content=False
            ) as response:
                code = str(response.status)
                if response.status == HTTPStatus.UNAUTHORIZED:
                    self._refresh_at = min(self._refresh_at, time.monotonic() + 1)
                yield response
        finally:
            metrics.KUBERNETES_REQUESTS.labels(request.method, code).inc()
            self._in_use[client] -= 1
            await self._close_if_retired(client)

    @asynccontextmanager
    async def _open(
        self, request: _Request, limit: float | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        deadline, may_have_written = time.monotonic() + _RETRY_WITHIN, False
        try:
            async with asyncio.timeout(limit):
                for retries in itertools.count():
                    async with self._send(request) as response:
                        if response.status < HTTPStatus.MULTIPLE_CHOICES:
                            yield response
                            return
                        error = status_error(response.status, replies.parse(await response.read()))
                    if (seconds := _retry_after(response)) is None or retries == _MAX_RETRIES:
                        # A conflict may be with our own earlier try, and so proves nothing.
                        raise KubeError(str(error)) if may_have_written else error
                    if request.method != "GET" and response.status != HTTPStatus.TOO_MANY_REQUESTS:
                        may_have_written = True
                    left = deadline - time.monotonic()
                    await asyncio.sleep(min(seconds, left))
                    # A bind depends on a fresh read of its job, so the caller must decide again.
                    if seconds > left or request.path.endswith("/binding"):
                        raise error
        except TimeoutError:
            raise KubeError(f"no answer from the API server in {limit or 0:.0f} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise KubeError(f"cannot reach the API server: {_cause(error)}") from None
