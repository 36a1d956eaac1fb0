"""A cache of pods' owners and PodGroups, of whatever kind.

A kind is discovered when a pod first names it, and watched from then on. An object that the watch
has not shown is read once. If a kind cannot be watched, its objects expire, a few each second,
and are read again.
"""

import asyncio
import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import structlog
from cachetools import TTLCache

from bridge.k8s import parents
from bridge.k8s.api import (
    JSON,
    METADATA,
    Api,
    KubeError,
    NoRouteError,
    NotFoundError,
    RejectedError,
)
from bridge.k8s.discovery import Resource, discover
from bridge.k8s.informer import Informer
from bridge.k8s.skipped_objects import Failures, step_of
from bridge.k8s.store import Store
from bridge.model.workload import Kind, Lookup, Parent, Ref

log = structlog.get_logger()

_FRESH_SECONDS = 5
_EXPIRY_INTERVAL = 0.2
_REWATCH_SECONDS = 60
_TRANSIENT_SECONDS = 120
_ABSENT = Lookup(absence="does not exist", gone=True)
_UNSERVED = Lookup(absence="cannot exist, since this cluster does not serve that API")


def _name(ref: Ref) -> str:
    return f"{ref.kind} {ref.namespace}/{ref.name}"


class _KindCache:
    """The objects of one kind."""

    def __init__(self, resource: Resource) -> None:
        self.resource = resource
        self.store: Store[Parent] = Store("owners")
        self._named = self.store.index(lambda each: f"{each.namespace}/{each.name}")
        self.informer: Informer[Parent] | None = None
        self.watch_at = 0.0

    @property
    def watched(self) -> bool:
        return self.informer is not None and self.informer.error is None

    def find(self, ref: Ref) -> Parent | None:
        named = self._named(f"{ref.namespace if self.resource.namespaced else ''}/{ref.name}")
        return next((each for each in named if ref.uid in ("", each.uid)), None)


class OwnerCache:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._kinds: dict[Kind, _KindCache] = {}
        self._unserved = TTLCache[Kind, bool](math.inf, _FRESH_SECONDS / 2, time.monotonic)
        self._results: dict[Ref, tuple[float, Lookup]] = {}  # the oldest first
        self._failing_since: dict[Ref, float] = {}
        self._referenced: dict[tuple[Kind, str], set[Ref]] = defaultdict(set)  # by kind and name
        self._reading: dict[Ref, asyncio.Task[None]] = {}
        self._discovering = asyncio.Lock()
        self._to_watch: asyncio.Queue[tuple[Kind, _KindCache]] = asyncio.Queue()
        self._listeners: list[Callable[[Ref], None]] = []
        self._failures = Failures("owners")

    def subscribe(self, listener: Callable[[Ref], None]) -> None:
        """Calls `listener` when the result of an earlier `find` changes, until `forget`."""
        self._listeners.append(listener)

    def find(self, ref: Ref) -> Lookup:
        self._referenced[ref.kind, ref.name].add(ref)
        cache = self._kinds.get(ref.kind)
        if cache and cache.informer and (parent := cache.find(ref)):
            return Lookup(parent)
        return self._results[ref][1] if ref in self._results else Lookup(due=True)

    def forget(self, ref: Ref) -> None:
        self._failing_since.pop(ref, None)
        self._failures.forget(ref)
        self._results.pop(ref, None)
        self._referenced[ref.kind, ref.name].discard(ref)
        if not self._referenced[ref.kind, ref.name]:
            del self._referenced[ref.kind, ref.name]

    def resource(self, kind: Kind) -> Resource | None:
        return self._kinds[kind].resource if kind in self._kinds else None

    async def read(self, ref: Ref) -> None:
        """Reads the object, so that `find` is current. A failure is stored as the result."""
        if ref not in self._reading:
            self._reading[ref] = asyncio.create_task(self._read(ref))
            self._reading[ref].add_done_callback(lambda _: self._reading.pop(ref))
        await asyncio.shield(self._reading[ref])

    async def _read(self, ref: Ref) -> None:
        try:
            found = await self._get(ref)
        except RejectedError as error:
            found = Lookup(absence=f"cannot be read ({str(error)[:200]})")
        except KubeError as error:
            found = self._after_transient_error(ref, error)
        except Exception as error:  # noqa: BLE001
            self._failures.report(ref, _name(ref), "decode", error)
            _, earlier = self._results.get(ref, (0, Lookup()))
            absence = f"cannot be read ({str(error)[:200]})"
            found = replace(earlier, due=False) if earlier.parent else Lookup(absence=absence)
        if self._is_referenced(ref):
            self._set_result(ref, found)
        else:
            self.forget(ref)

    def _is_referenced(self, ref: Ref) -> bool:
        return ref in self._referenced.get((ref.kind, ref.name), ())

    def _after_transient_error(self, ref: Ref, error: KubeError) -> Lookup:
        """Keeps the last result, since a brief error must not split a gang or change a job."""
        now, (_, earlier) = time.monotonic(), self._results.get(ref, (0, None))
        if earlier and not earlier.unreadable:
            return replace(earlier, due=False)
        since = self._failing_since.setdefault(ref, now)
        absence = f"cannot be read at present ({str(error)[:200]})"
        return Lookup(absence=absence, unreadable=now - since < _TRANSIENT_SECONDS)

    def _set_result(self, ref: Ref, found: Lookup) -> None:
        _, earlier = self._results.pop(ref, (0, Lookup()))
        self._results[ref] = (time.monotonic(), found)
        if found.gone and not earlier.gone:
            self._expire_children(ref)
        self._notify(ref)

    def _expire_children(self, gone: Ref) -> None:
        """A deleted owner's children may be orphans now. Those that no watch covers are reread."""
        unwatched = {kind for kind, cache in self._kinds.items() if not cache.watched}
        for ref, (at, found) in self._results.items() if unwatched else ():
            if ref.kind in unwatched and found.parent and found.parent.controller == gone:
                self._results[ref] = (at, replace(found, due=True))

    def _notify(self, ref: Ref) -> None:
        for listener in self._listeners:
            try:
                listener(ref)
            except Exception as error:  # noqa: BLE001
                self._failures.report(ref, _name(ref), step_of(listener), error)

    async def _get(self, ref: Ref) -> Lookup:
        if (cache := await self._cache_for(ref.kind)) is None:
            return _UNSERVED
        if cache.informer is None and time.monotonic() >= cache.watch_at:
            cache.watch_at = float("inf")
            self._to_watch.put_nowait((ref.kind, cache))
        accept = JSON if ref.kind in parents.READERS else METADATA
        try:
            raw = await self._api.call("GET", cache.resource.path(ref), accept=accept)
        except NotFoundError:
            return _ABSENT
        except NoRouteError:  # its CRD is gone, or serves another version now
            self._kinds.pop(ref.kind, None)
            raise
        parent = parents.parent(ref.kind, raw)
        return Lookup(parent) if ref.uid in ("", parent.uid) else _ABSENT

    async def _cache_for(self, kind: Kind) -> _KindCache | None:
        if kind in self._kinds:
            return self._kinds[kind]
        async with self._discovering:
            if kind not in self._kinds and kind not in self._unserved:
                if resource := await discover(self._api, kind):
                    self._add_kind(kind, resource)
                else:
                    self._unserved[kind] = True
            return self._kinds.get(kind)

    def _add_kind(self, kind: Kind, resource: Resource) -> _KindCache:
        cache = self._kinds[kind] = _KindCache(resource)
        cache.store.subscribe(functools.partial(self._on_change, kind))
        return cache

    def _on_change(self, kind: Kind, before: Parent | None, after: Parent | None) -> None:
        if before == after or (parent := after or before) is None:
            return
        for ref in list(self._referenced.get((kind, parent.name), ())):
            matches = parent.namespace in ("", ref.namespace) and ref.uid in ("", parent.uid)
            if matches and self._is_referenced(ref):  # a listener may have called `forget`
                # This result holds while the watch runs, and is kept if the watch ends.
                self._set_result(ref, Lookup(after) if after else _ABSENT)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._expire_forever())
            while True:
                tasks.create_task(self._watch(*await self._to_watch.get()))

    async def _watch(self, kind: Kind, cache: _KindCache) -> None:
        cache.informer = Informer(
            self._api,
            cache.resource.plural,
            "",
            functools.partial(parents.parent, kind),
            cache.store,
            prefix=cache.resource.prefix,
            metadata_only=kind not in parents.READERS,
            optional=True,
        )
        try:
            await cache.informer.run()
        except (RejectedError, NoRouteError) as error:
            log.info("cannot watch a kind of owner; will poll", kind=str(kind), error=str(error))
        # Start a new cache, since nothing would ever remove what the old one holds.
        if self._kinds.get(kind) is cache:
            self._add_kind(kind, cache.resource).watch_at = time.monotonic() + _REWATCH_SECONDS
        for ref in [ref for refs in self._referenced.values() for ref in refs if ref.kind == kind]:
            self._notify(ref)

    async def _expire_forever(self) -> None:
        while True:
            await asyncio.sleep(_EXPIRY_INTERVAL)
            limit = time.monotonic() - _FRESH_SECONDS
            for ref, (at, found) in self._results.items():
                if at > limit:
                    break
                cache = self._kinds.get(ref.kind)
                if not found.due and (found.unreadable or not (cache and cache.watched)):
                    self._results[ref] = (at, replace(found, due=True))
                    self._notify(ref)
                    break
