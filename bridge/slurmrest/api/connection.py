"""Calls to slurmrestd, with a limit on connections and on rate, in the newest API version."""

import asyncio
import functools
import os
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, nullcontext
from pathlib import Path
from socket import gaierror
from urllib.parse import quote

import httpx
import structlog

from bridge.model.errors import (
    ConfigError,
    NotSentError,
    OutcomeUnknownError,
)
from bridge.model.job import DEFAULT_CLUSTER
from bridge.observe import metrics
from bridge.slurmrest.api import slurmdbd_guard, wire
from bridge.slurmrest.api.capabilities import SlurmCapabilities
from bridge.slurmrest.api.errors import SlurmRefusedError
from bridge.slurmrest.api.rate_limit import STALL_SECONDS, RateLimiter
from bridge.slurmrest.api.replies import NoRouteError, R, Reader, T, TokenRejectedError, whole
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.api.transport import Transport

log = structlog.get_logger()

VERSIONS = ("v0.0.45", "v0.0.44", "v0.0.43", "v0.0.42")
_OLDER = ("v0.0.42", "v0.0.40")  # to learn the release of a Slurm that is too old
# With a job, slurmrestd asks slurmctld for the federation too; with a node, for the partitions.
_RPCS = {"GET job": 2, "GET node": 2, "GET nodes": 2}
_WANTED = {"Accept": "application/json", "Accept-Encoding": "identity"}


def _tls(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ConfigError(f"Cannot use `slurmCaFile` {ca_file}: {cause}.") from None


def _cause(error: BaseException | None) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted for that name; see `slurmCaFile`"
    if isinstance(error, ssl.SSLError):
        return "it does not speak TLS as we do; should the address begin with http://?"
    if isinstance(error, gaierror | UnicodeError):
        return "its name does not resolve"
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "no answer"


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
        cluster: str = DEFAULT_CLUSTER,
    ) -> None:
        self.cluster = cluster
        self.may_write: Callable[[], bool] = lambda: True
        # Only root and SlurmUser may. None until `check_rights` has had an answer for this token.
        self.acts_for_others: bool | None = None
        self.slurmdbd = slurmdbd_guard.SlurmdbdGuard()
        self.rate_limiter = RateLimiter()
        self._token_in_use = ""
        self._gap = 1 / rate if rate else 0
        self._next_at = 0.0
        self._url = url
        self._token = token
        self.timeout = timeout
        self._versions = (version,) if version else VERSIONS
        self.can = SlurmCapabilities(self._versions[0], ())
        self.connections = connections
        # Callers queue here, where a cancelled one leaves nothing behind, and not in the pool.
        self._slots = asyncio.Semaphore(connections)
        socket = url.removeprefix("unix://") if url.startswith("unix://") else None
        self._base = httpx.URL("http://localhost" if socket else url)
        self._prefix = self._base.raw_path.rstrip(b"/") + b"/"
        # With no client, the token goes to this address alone: through no proxy or redirect.
        self._transport = Transport(socket, None, timeout / 3)
        self._load_tls = functools.partial(_tls, ca_file) if url.startswith("https:") else None
        if self._load_tls and not cluster:  # one of several must not keep the others from starting
            self._transport.tls = self._load_tls()

    @property
    def user(self) -> str:
        """The token's, if it tells. slurmrestd's replies name root, whoever asks."""
        return self._token.user()

    async def close(self) -> None:
        await self.slurmdbd.close()
        await self._transport.aclose()

    async def discover(self) -> None:
        """Settle on the newest API version that both sides speak."""
        for version in dict.fromkeys((*self._versions, *_OLDER)):
            try:
                ping = await self._exchange(
                    "GET", "ping", f"slurm/{version}/ping/", whole(wire.Ping)
                )
            except NoRouteError:
                continue
            release = ping.meta.slurm.release
            if version not in self._versions:
                raise NotSentError(
                    f"Slurm {release} does not serve API {' or '.join(self._versions)}; "
                    "see `slurmApiVersion`; the oldest Slurm that works is 24.11"
                )
            self.can = SlurmCapabilities(
                version, tuple(map(int, re.findall(r"[0-9]{1,9}", release)[:3]))
            )
            log.info("reached slurmrestd", url=self._url, slurm=release, api=version)
            if self.can.lacking:
                log.warning("this Slurm lacks some features", lacks="; ".join(self.can.lacking))
            return
        raise NoRouteError(
            f"{self._url} serves none of the API versions {', '.join(self._versions)}; "
            "check `slurmRestApi`, which ends before /slurm/"
        )

    async def check_rights(self) -> None:
        """Set `acts_for_others`, by one small read as root for each token."""
        if self.acts_for_others is None:
            try:
                await self.call("GET", "jobs/state/?job_id=1", wire.JobStates, user="root")
                self.acts_for_others = True
            except TokenRejectedError:
                await self.call("GET", "jobs/state/?job_id=1", wire.JobStates)  # or it has expired
                self.acts_for_others = False
                log.warning(
                    "the token is neither SlurmUser's nor root's, so it cannot submit for other "
                    "users, and rl_enable applies to it"
                )

    def _is_rate_limited(self, user: str | None) -> bool:
        return user != "root" if user else self.acts_for_others is False

    @property
    def seconds_per_job_read(self) -> float:
        """What the read of a job takes of the strictest rate limit, or 0 if there is none."""
        interval = self.rate_limiter.interval(None) if self._is_rate_limited(None) else 0
        return max(self._gap, _RPCS["GET job"] * interval)

    def is_throttled(self, user: str | None = None) -> bool:
        """Would a call as this user have to wait for Slurm's rate limit?"""
        return self._is_rate_limited(user) and self.rate_limiter.delay(user) > 0

    async def call(
        self,
        method: str,
        route: str,
        model: type[R],
        *,
        item: str | int | None = None,
        body: Mapping[str, object] | None = None,
        service: str = "slurm",
        timeout_factor: float = 1,
        user: str | None = None,
    ) -> R:
        """Call a route, on one `item` if given. `timeout_factor` multiplies the time limit.

        With `user`, Slurm takes the call as that user's.
        """
        path = f"{service}/{self.can.version}/{route}"
        if item is not None:
            path += quote(str(item), safe="")
        name = route.partition("?")[0].rstrip("/")
        return await self._exchange(method, name, path, whole(model), body, timeout_factor, user)

    async def get(
        self,
        route: str,
        read: Reader[T],
        *,
        service: str = "slurm",
        timeout_factor: float = 1,
        extra_connection: bool = False,
    ) -> T:
        """For a reply that is too large to be decoded whole each time.

        With `extra_connection`, it takes none of those that other calls wait for.
        """
        path, name = f"{service}/{self.can.version}/{route}", route.partition("?")[0].rstrip("/")
        return await self._exchange(
            "GET", name, path, read, None, timeout_factor, extra_connection=extra_connection
        )

    async def _exchange(
        self,
        method: str,
        name: str,
        path: str,
        read: Reader[T],
        body: Mapping[str, object] | None = None,
        timeout_factor: float = 1,
        user: str | None = None,
        *,
        extra_connection: bool = False,
    ) -> T:
        if name == "jobs" and path.startswith("slurmdb/"):
            name = "slurmdb/jobs"  # or the metrics would count it as a read of the full list
        label, limit = f"{method} {name}", self.timeout * timeout_factor
        limited = self._is_rate_limited(user)
        if limited and (delay := self.rate_limiter.reserve(user, _RPCS.get(label, 1))):
            await asyncio.sleep(delay)  # with no slot, so that one user's limit delays no other
        async with nullcontext() if extra_connection else self._slots:
            await self._pace()
            if method != "GET" and not self.may_write():
                raise NotSentError("this replica is no longer the leader")
            send = functools.partial(self._round_trip, label, method, path, read, body, user)
            if name == "partitions" or path.startswith("slurmdb/"):
                wait = min(limit, self.slurmdbd.wait_seconds) if name == "partitions" else limit
                return await self.slurmdbd.call(lambda: send(slurmdbd_guard.CALL_SECONDS), wait)
            began = time.monotonic()
            try:
                return await send(limit)
            finally:
                is_slow = time.monotonic() - began >= STALL_SECONDS * timeout_factor
                if limited and is_slow and label != "GET jobs":  # a long list is slow in any case
                    self.rate_limiter.note_stall(user)

    async def _round_trip(
        self,
        label: str,
        method: str,
        path: str,
        read: Reader[T],
        body: Mapping[str, object] | None,
        user: str | None,
        limit: float,
    ) -> T:
        began, outcome = time.monotonic(), "failed"
        try:
            with self._translating_errors(limit):
                async with (
                    asyncio.timeout(limit),
                    aclosing(await self._send(method, path, body, user)) as response,
                ):
                    reply = await read(response)
            outcome = "ok"
            metrics.TOKEN_REJECTED.set(0)
        except SlurmRefusedError:
            outcome = "refused"
            raise
        except TokenRejectedError:
            if user:
                raise TokenRejectedError(f"Slurm does not let the token act as {user}") from None
            metrics.TOKEN_REJECTED.set(1)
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
        self, method: str, path: str, body: Mapping[str, object] | None, user: str | None
    ) -> httpx.Response:
        if self._load_tls and not self._transport.tls:
            try:
                self._transport.tls = self._load_tls()
            except ConfigError as error:
                raise NotSentError(str(error).rstrip(".")) from None
        if (token := self._token.current()) != self._token_in_use:
            self._token_in_use, self.acts_for_others = token, None
        headers = {"X-SLURM-USER-TOKEN": token, **_WANTED}
        if user:
            headers["X-SLURM-USER-NAME"] = quote(user, safe="@$")  # so that it stays one header
        # As an extension, since parsing a whole address would cost more than the rest of the call.
        target = {"target": self._prefix + quote(path, safe="/?&=%").encode()}
        request = httpx.Request(method, self._base, json=body, headers=headers, extensions=target)
        return await self._transport.handle_async_request(request)

    @contextmanager
    def _translating_errors(self, limit: float) -> Iterator[None]:
        try:
            yield
        except httpx.ConnectError as error:
            raise NotSentError(
                f"cannot connect to {self._url}: {_cause(error.__cause__)}"
            ) from None
        except TimeoutError:
            raise OutcomeUnknownError(f"no answer from slurmrestd in {limit:g} s") from None
        except (httpx.HTTPError, OSError) as error:
            # Its name only: the text of a protocol error can quote headers.
            raise OutcomeUnknownError(
                f"the connection to slurmrestd broke ({type(error).__name__})"
            ) from None
