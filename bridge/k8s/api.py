"""Raw requests to the API server, each with a deadline, and statuses as our own errors."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

import aiohttp
import structlog
from pydantic_core import from_json

from bridge.k8s.credentials import Refresh
from bridge.k8s.library import ApiClient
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


class KubeError(BridgeError):
    """No usable answer. A write may have happened all the same."""


class NoRouteError(KubeError):
    """A 404 in plain text: an API that is not served, or a proxy's page. No object's verdict."""


class RejectedError(KubeError):
    """The API server itself said no."""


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


def _parse(data: bytes) -> Json | None:
    try:
        value = from_json(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


class Api:
    def __init__(self, client: ApiClient, refresh: Refresh | None = None) -> None:
        self._client = client
        self._refresh = refresh
        self.may_write: Callable[[], bool] = lambda: True
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS

    async def close(self) -> None:
        await self._client.close()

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
        if fenced and method != "GET" and not self.may_write():
            raise KubeError("this replica is no longer the leader")
        headers = {"Accept": accept, "Content-Type": content_type}
        async with self._open(method, path, query, _TIME_LIMIT, headers, body) as response:
            if (reply := _parse(await response.read())) is None:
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

        async with self._open("GET", path, query, limit, {"Accept": accept}) as response:
            yield split(response)

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], limit: float, accept: str = JSON
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """JSON lines. One that is cut short is dropped."""

        async def parse(lines: AsyncIterator[bytes]) -> AsyncIterator[Json]:
            async for line in lines:
                if line.endswith(b"\n") and not line.isspace():
                    if (value := _parse(line)) is None:
                        raise status_error(HTTPStatus.OK, None)
                    yield value

        async with self.lines(path, query, limit, accept) as lines:
            yield parse(lines)

    async def _renew_credentials(self) -> None:
        """Token files rotate, and the tokens of exec plugins expire."""
        if self._refresh and time.monotonic() >= self._refresh_at:
            self._refresh_at = time.monotonic() + _REFRESH_SECONDS
            try:
                await self._refresh()
            except Exception as error:  # noqa: BLE001 - the old ones may still be good
                log.warning("cannot renew the Kubernetes credentials", error=type(error).__name__)

    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        headers: dict[str, str],
        body: object,
    ) -> aiohttp.ClientResponse:
        """Beneath `call_api`, which would walk each body in search of generated models."""
        client: Any = self._client
        headers["User-Agent"] = "slurm-bridge"  # it names us in an object's managedFields
        if token := await client.configuration.get_api_key_with_prefix("BearerToken"):
            headers["Authorization"] = token
        response: aiohttp.ClientResponse = await client.rest_client.request(
            method, client.configuration.host + path, query, headers, body, _preload_content=False
        )
        return response

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        limit: float | None,
        headers: dict[str, str],
        body: object = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        code = "none"
        try:
            async with asyncio.timeout(limit):
                await self._renew_credentials()
                response = await self._send(method, path, query, headers, body)
                code = str(response.status)
                async with response:
                    if response.status == HTTPStatus.UNAUTHORIZED:
                        self._refresh_at = min(self._refresh_at, time.monotonic() + 1)
                    if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                        raise status_error(response.status, _parse(await response.read()))
                    yield response
        except TimeoutError:
            raise KubeError(f"no answer from the API server in {limit or 0:.0f} s") from None
        except (aiohttp.ClientError, OSError) as error:
            raise KubeError(f"cannot reach the API server: {error}") from None
        finally:
            metrics.KUBERNETES_REQUESTS.labels(method, code).inc()
