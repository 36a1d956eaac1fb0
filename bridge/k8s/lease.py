"""Leader election, by a Lease. Expiry is judged by our own clock, never by the record's times."""

import asyncio
import contextlib
import secrets
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime

import structlog

from bridge.formats.leases import DEPOSED_ANNOTATION, leader_lease_name
from bridge.k8s.api import JSON, MERGE, Api, ConflictError, Json, KubeError, NotFoundError

log = structlog.get_logger()

_DURATION = 15
_RENEW_WITHIN = 10
_RENEW_EVERY = 2
_WATCH_EVERY = 1
_CALL_LIMIT = 4


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Lease:
    def __init__(self, api: Api, namespace: str, instance: str) -> None:
        self._api = api
        self._name = leader_lease_name(instance)
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._collection}/{self._name}"
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._record: Json = {}
        self._changed_at = self._renewed_at = float("-inf")
        self.error: str | None = "the lease has not been read yet"

    @property
    def holder(self) -> str:
        return str(self._record.get("spec", {}).get("holderIdentity") or "")

    @property
    def _deposed(self) -> object:
        return self._record.get("metadata", {}).get("annotations", {}).get(DEPOSED_ANNOTATION)

    async def active_holder(self, seconds: float) -> str | None:
        """The holder, if it renews the lease within that time. This only reads the lease."""
        with contextlib.suppress(NotFoundError):
            await self._call("GET")
            first, deadline = self._changed_at, time.monotonic() + seconds
            while self.holder and time.monotonic() < deadline:
                await asyncio.sleep(_WATCH_EVERY / 4)
                await self._call("GET")
                if self._changed_at != first:
                    return self.holder or None
        return None

    def is_held(self) -> bool:
        """Checked before each write. After a long pause of the process, it is false."""
        fresh = time.monotonic() - self._renewed_at < _RENEW_WITHIN
        return fresh and self.holder == self._identity

    async def _call(self, method: str, body: Json | None = None) -> None:
        path = self._collection if method == "POST" else self._path
        kind = MERGE if method == "PATCH" else JSON
        try:
            async with asyncio.timeout(_CALL_LIMIT):
                record = await self._api.call(method, path, body, content_type=kind, fenced=False)
        except TimeoutError:
            raise KubeError(f"no answer from the API server in {_CALL_LIMIT} s") from None
        if record.get("spec") != self._record.get("spec"):
            self._changed_at = time.monotonic()
        self._record = record

    async def _write(self, **spec: object) -> None:
        version = self._record["metadata"]["resourceVersion"]
        await self._call("PATCH", {"metadata": {"resourceVersion": version}, "spec": spec})

    async def _try_acquire_or_renew(self) -> bool:
        began = time.monotonic()
        ours = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _DURATION,
            "renewTime": _now(),
        }
        try:
            await self._call("GET")
        except NotFoundError:
            # Someone deleted it. Its holder may not know yet.
            if self.holder not in ("", self._identity) and began - self._changed_at < _DURATION:
                return False
            await self._call("POST", {"metadata": {"name": self._name}, "spec": ours})
        else:
            if self.holder == self._identity:
                await self._write(**ours)
            elif self.holder and time.monotonic() - self._changed_at < _DURATION:
                return False
            else:
                await self._write(**ours, acquireTime=_now())
        self._renewed_at = began
        return True

    async def acquire(self) -> None:
        logged = ""
        while True:
            try:
                if await self._try_acquire_or_renew():
                    self.error = None
                    return
                self.error = None
                if logged != self.holder:
                    log.info("standing by", leader=(logged := self.holder))
            except ConflictError:
                pass
            except KubeError as error:
                if self.error != (message := f"cannot use the lease: {error}"):
                    log.error("cannot use the lease; will keep trying", error=str(error))
                self.error = message
            await asyncio.sleep(_WATCH_EVERY)

    async def keep(self, on_deposed: Callable[[], None]) -> None:
        """Renews the lease until it is lost.

        `on_deposed` is called when an earlier leader announces that it has just stopped.
        """
        deposed = self._deposed
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            if not self.is_held():
                return
            try:
                await self._try_acquire_or_renew()
            except KubeError as error:
                log.warning("cannot renew the lease", error=str(error))
            if self._deposed != deposed and self.is_held():
                deposed = self._deposed
                on_deposed()

    async def announce_deposed(self) -> None:
        """Tells the new leader to look again, as a write of ours may have been in flight."""
        self._renewed_at = float("-inf")
        await asyncio.sleep(_RENEW_EVERY)
        with contextlib.suppress(KubeError):
            await self._call("PATCH", {"metadata": {"annotations": {DEPOSED_ANNOTATION: _now()}}})

    async def release(self) -> None:
        """Let a standby take over at once. Call it only when nothing writes any more."""
        self._renewed_at = float("-inf")
        with contextlib.suppress(KubeError):
            await self._call("GET")
            if self.holder == self._identity:
                await self._write(holderIdentity=None)
