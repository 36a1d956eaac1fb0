"""HTTP to slurmrestd: a bounded pool, the API version, and errors sorted by what they prove."""

import asyncio
import re
import ssl
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import httpx
import structlog
from pydantic import ValidationError

from bridge.model.errors import (
    ConfigError,
    NotSentError,
    OutcomeUnknownError,
    RefusedError,
    SlurmError,
)
from bridge.observe import metrics
from bridge.slurmrest import wire
from bridge.slurmrest.abilities import Abilities
from bridge.slurmrest.token import Token

log = structlog.get_logger()
R = TypeVar("R", bound=wire.Reply)

VERSIONS = ("v0.0.45", "v0.0.44", "v0.0.43", "v0.0.42")
_OLDER = ("v0.0.42", "v0.0.40")  # to learn the release of a Slurm that is too old

_AUTHENTICATION = 1007
_CONTROLLER_VERDICTS = range(2000, 3000)
_IN_STANDBY = 2027


class NoRouteError(NotSentError):
    """A 404 that is not Slurm's verdict on anything: a missing API version, or a proxy's page."""


def _tls(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"Cannot use `slurmCaFile` {ca_file}: {cause}.") from None


def _words(problem: wire.Problem) -> str:
    """Slurm's own text. The description is boilerplate, but where it names the bad value."""
    named = ":" in problem.description or not problem.error
    return (problem.description if named else problem.error).rstrip(".")[:300]


def _body(response: httpx.Response) -> str:
    """slurmrestd passes on any bytes in a job's name, and one job must not spoil a whole list."""
    return response.content.decode(errors="replace")


def _failure(response: httpx.Response) -> SlurmError:
    status = response.status_code
    try:
        problems = wire.Reply.model_validate_json(_body(response)).errors
    except ValidationError:
        problems = []
    problem = next((p for p in problems if p.error_number), problems[0] if problems else None)
    code = problem.error_number if problem else 0
    if status == HTTPStatus.UNAUTHORIZED or code == _AUTHENTICATION:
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


def _decode(response: httpx.Response, model: type[R]) -> R:
    if response.status_code == HTTPStatus.OK:
        try:
            reply = model.model_validate_json(_body(response))
        except ValidationError:
            pass
        else:
            if not reply.errors:
                return reply
    raise _failure(response)


class Connection:
    def __init__(
        self,
        url: str,
        token: Token,
        *,
        ca_file: Path | None = None,
        version: str | None = None,
        connections: int = 8,
        timeout: float = 30,
        rate: float | None = None,
    ) -> None:
        self.may_write: Callable[[], bool] = lambda: True
        self._gap = 1 / rate if rate else 0
        self._next_at = 0.0
        self._url = url
        self._token = token
        self._timeout = timeout
        self._versions = (version,) if version else VERSIONS
        self.can = Abilities(self._versions[0], ())
        # Callers queue here, where a cancelled one leaves nothing behind, and not in the pool.
        self._slots = asyncio.Semaphore(connections)
        socket = url.removeprefix("unix://") if url.startswith("unix://") else None
        self._client = httpx.AsyncClient(
            base_url="http://localhost" if socket else url,
            transport=httpx.AsyncHTTPTransport(
                uds=socket, verify=_tls(ca_file), limits=httpx.Limits(max_connections=connections)
            ),
            timeout=httpx.Timeout(None, connect=timeout / 3),
            trust_env=False,  # the token goes to the configured address, and through no proxy
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def discover(self) -> None:
        """Settle on the newest API version that both sides speak."""
        for version in dict.fromkeys((*self._versions, *_OLDER)):
            try:
                ping = await self._exchange("GET", "ping", f"slurm/{version}/ping/", wire.Ping)
            except NoRouteError:
                continue
            release = ping.meta.slurm.release
            if version not in self._versions:
                raise NotSentError(
                    f"Slurm {release} does not serve API {' or '.join(self._versions)}; "
                    "see `slurmApiVersion`; the oldest Slurm that works is 24.11"
                )
            self.can = Abilities(version, tuple(map(int, re.findall(r"[0-9]{1,9}", release)[:3])))
            log.info("reached slurmrestd", url=self._url, slurm=release, api=version)
            if self.can.lacking:
                log.warning("this Slurm lacks some features", lacks="; ".join(self.can.lacking))
            return
        raise NoRouteError(
            f"{self._url} serves none of the API versions {', '.join(self._versions)}; "
            "check `slurmRestApi`, which ends before /slurm/"
        )

    async def call(
        self,
        method: str,
        route: str,
        model: type[R],
        *,
        item: str | int | None = None,
        body: Mapping[str, object] | None = None,
        service: str = "slurm",
        patience: float = 1,
    ) -> R:
        """Call a route, on one `item` if given. `patience` multiplies the time limit."""
        path = f"{service}/{self.can.version}/{route}"
        if item is not None:
            path += quote(str(item), safe="")
        return await self._exchange(method, route.rstrip("/"), path, model, body, patience)

    async def _exchange(
        self,
        method: str,
        name: str,
        path: str,
        model: type[R],
        body: Mapping[str, object] | None = None,
        patience: float = 1,
    ) -> R:
        label, outcome = f"{method} {name}", "failed"
        async with self._slots:
            await self._pace()
            if method != "GET" and not self.may_write():
                raise NotSentError("this replica is no longer the leader")
            began = time.monotonic()
            try:
                response = await self._send(method, path, body, self._timeout * patience)
                reply = _decode(response, model)
                outcome = "ok"
                metrics.TOKEN_REJECTED.set(0)
            except RefusedError:
                outcome = "refused"
                raise
            finally:
                metrics.SLURM_REQUESTS.labels(label, outcome).inc()
                metrics.SLURM_SECONDS.labels(label).observe(time.monotonic() - began)
        return reply

    async def _pace(self) -> None:
        now = time.monotonic()
        turn = max(now, self._next_at)
        self._next_at = turn + self._gap
        if turn > now:
            await asyncio.sleep(turn - now)

    async def _send(
        self, method: str, path: str, body: Mapping[str, object] | None, limit: float
    ) -> httpx.Response:
        headers = {"X-SLURM-USER-TOKEN": self._token.current(), "Accept": "application/json"}
        try:
            async with asyncio.timeout(limit):
                return await self._client.request(method, path, json=body, headers=headers)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            cause = str(error) or "no answer"
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                cause = "its certificate is not trusted for that name; see `slurmCaFile`"
            raise NotSentError(f"cannot connect to {self._url}: {cause}") from None
        except TimeoutError:
            raise OutcomeUnknownError(f"no answer from slurmrestd in {limit:g} s") from None
        except (httpx.HTTPError, OSError) as error:
            # Its name only: the text of a protocol error can quote headers.
            raise OutcomeUnknownError(
                f"the connection to slurmrestd broke ({type(error).__name__})"
            ) from None
