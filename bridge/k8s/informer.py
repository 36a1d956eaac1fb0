"""Keeps a store in step with the API server: list, watch, resume, relist."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Generic

import structlog

from bridge.k8s.api import (
    JSON,
    METADATA,
    METADATA_LIST,
    Api,
    ExpiredError,
    Json,
    KubeError,
    NoRouteError,
    RejectedError,
    status_error,
)
from bridge.k8s.store import Store, T
from bridge.model.backoff import backoff, jittered

log = structlog.get_logger()

_ITEMS_PER_TURN = 50
_WATCH_SECONDS = (300, 600)
_SLACK_SECONDS = 30


async def _cooperatively(items: Iterable[Any]) -> AsyncIterator[Any]:
    """Iterates, and regularly lets the event loop run other tasks."""
    for count, item in enumerate(items, 1):
        yield item
        if not count % _ITEMS_PER_TURN:
            await asyncio.sleep(0)


class Informer(Generic[T]):
    """Several can fill one store, if their selectors do not overlap.

    One that is `optional` raises the error when its resource is forbidden or gone.

    An object that cannot be decoded stays as it was last read, until it is deleted. A `fallback`
    may do better; it gets the object, and what the store has of it.
    """

    def __init__(
        self,
        api: Api,
        resource: str,
        selector: str,
        decode: Callable[[Json], T],
        store: Store[T],
        *,
        prefix: str = "/api/v1",
        metadata_only: bool = False,
        optional: bool = False,
        fallback: Callable[[Json, T | None], T] | None = None,
    ) -> None:
        self._api = api
        self._resource = resource
        self._path = f"{prefix}/{resource}"
        self._metadata_only = metadata_only
        self._optional = optional
        self._query = {"fieldSelector": selector} if selector else {}
        self._decode = decode
        self._fallback = fallback
        self._store = store
        self._uids: set[str] = set()
        self._version: str | None = None
        self.synced = asyncio.Event()
        self.on_listed: Callable[[], None] = lambda: None
        self.error: str | None = f"{resource} are not listed yet"

    @property
    def is_listing(self) -> bool:
        """An object that leaves the store meanwhile was deleted with no watch to see it."""
        return self._version is None

    async def run(self) -> None:
        failures = 0
        while True:
            began, version = time.monotonic(), self._version
            try:
                if self._version is None:
                    await self._list()
                    version = self._version
                await self._watch()
            except KubeError as error:
                healthy = self._version != version or time.monotonic() - began > 2 * _SLACK_SECONDS
                failures = 1 if healthy else failures + 1
                if isinstance(error, ExpiredError):
                    self._version = None
                elif self._optional and isinstance(error, RejectedError | NoRouteError):
                    self._version = None
                    raise
                else:
                    self.error = f"cannot watch {self._resource}: {error}"
                    log.warning("a watch failed", resource=self._resource, error=str(error))
                await asyncio.sleep(jittered(backoff(failures, 0.8, 30)))
            except Exception:  # such as an aggregated API whose objects have no UID
                failures, self._version = failures + 1, None
                self.error = f"cannot watch {self._resource}: an unexpected error; see the log"
                log.exception("a watch failed", resource=self._resource)
                await asyncio.sleep(jittered(backoff(failures, 0.8, 30)))
            else:
                failures = 0

    def _read(self, raw: Json) -> T | None:
        meta = raw["metadata"]
        try:
            return self._decode(raw)
        except Exception as error:  # noqa: BLE001
            name = f"{meta.get('namespace', '')}/{meta.get('name')}".lstrip("/")
            self._store.failures.report(meta["uid"], name, "decode", error)
        if self._fallback:
            with contextlib.suppress(Exception):  # the object has just been reported
                return self._fallback(raw, self._store.get(meta["uid"]))
        return None

    async def _list(self) -> None:
        found: dict[str, T | None] = {}
        accept = METADATA_LIST if self._metadata_only else JSON
        async for page in self._api.pages(self._path, self._query, accept):
            async for raw in _cooperatively(page["items"]):
                found[raw["metadata"]["uid"]] = self._read(raw)
        async for uid in _cooperatively(self._uids - found.keys()):
            self._store.set(uid, None)
        async for uid, item in _cooperatively(found.items()):
            if item:
                self._store.set(uid, item)
        self._uids = set(found)
        self._version = page["metadata"]["resourceVersion"]
        self.synced.set()
        self.on_listed()

    async def _watch(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)  # noqa: S311
        began, version = time.monotonic(), self._version
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(version),
            "timeoutSeconds": str(seconds),
        }
        accept = METADATA if self._metadata_only else JSON
        async with self._api.stream(self._path, query, seconds + _SLACK_SECONDS, accept) as events:
            self.error = None
            async for event in events:
                self._apply(event.get("type"), event.get("object") or {})
        if self._version == version and time.monotonic() - began < 1:
            raise KubeError("the watch closed at once")

    def _apply(self, kind: str | None, raw: Json) -> None:
        if kind not in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK"):
            raise status_error(raw.get("code", 200), raw)
        uid, version = raw["metadata"].get("uid"), raw["metadata"]["resourceVersion"]
        already_seen = (
            kind == "MODIFIED" and version.isdecimal() and self._store.has_seen(uid, int(version))
        )
        if kind != "BOOKMARK" and not already_seen:
            # A deleted object's last state counts too: it tells whether a pod had stopped.
            self._uids.add(uid)
            if item := self._read(raw):
                if self._store.get(uid):
                    self._store.advance(item)
                else:
                    self._store.set(uid, item)
            if kind == "DELETED":
                self._uids.discard(uid)
                self._store.set(uid, None)
        self._version = version
