"""A cache of pods' owners and PodGroups, of whatever kind.

A kind is discovered when a pod first names it, and watched from then on. An object that the watch
has not shown is read once. Where a kind cannot be watched, such answers grow stale, a few a second.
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
from bridge.k8s.failures import Failures, step_of
from bridge.k8s.informer import Informer
from bridge.k8s.store import Store
from bridge.model.workload import Kind, Lookup, Parent, Ref

log = structlog.get_logger()

_FRESH_SECONDS = 5
_EXPIRY_PACE = 0.2
_REWATCH_SECONDS = 60
_DOUBT_SECONDS = 120
_ABSENT = Lookup(absence="does not exist", gone=True)
_UNSERVED = Lookup(absence="cannot exist, since this cluster does not serve that API")


def _name(ref: Ref) -> str:
    return f"{ref.kind} {ref.namespace}/{ref.name}"


class _Shelf:
    """The objects of one kind."""

    def __init__(self, resource: Resource) -> None:
        self.resource = resource
        self.store: Store[Parent] = Store("owners")
        self._named = self.store.index(lambda each: f"{each.namespace}/{each.name}")
        self.informer: Informer[Parent] | None = None
        self.watch_at = 0.0

    @property
    def watched(self) -> bool:
        return self.informer is not None and self.informer.trouble is None

    def find(self, ref: Ref) -> Parent | None:
        named = self._named(f"{ref.namespace if self.resource.namespaced else ''}/{ref.name}")
        return next((each for each in named if ref.uid in ("", each.uid)), None)


class OwnerCache:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._shelves: dict[Kind, _Shelf] = {}
        self._unserved = TTLCache[Kind, bool](math.inf, _FRESH_SECONDS / 2, time.monotonic)
        self._answers: dict[Ref, tuple[float, Lookup]] = {}  # the oldest first
        self._doubted_at: dict[Ref, float] = {}
        self._wanted: dict[tuple[Kind, str], set[Ref]] = defaultdict(set)  # by kind and name
        self._reading: dict[Ref, asyncio.Task[None]] = {}
        self._discovering = asyncio.Lock()
        self._to_watch: asyncio.Queue[tuple[Kind, _Shelf]] = asyncio.Queue()
        self._listeners: list[Callable[[Ref], None]] = []
        self._failures = Failures("owners")

    def subscribe(self, listener: Callable[[Ref], None]) -> None:
        """Hear of each new answer to what `find` was asked, until that is forgotten."""
        self._listeners.append(listener)

    def find(self, ref: Ref) -> Lookup:
        self._wanted[ref.kind, ref.name].add(ref)
        shelf = self._shelves.get(ref.kind)
        if shelf and shelf.informer and (parent := shelf.find(ref)):
            return Lookup(parent)
        return self._answers[ref][1] if ref in self._answers else Lookup(due=True)

    def forget(self, ref: Ref) -> None:
        self._doubted_at.pop(ref, None)
        self._failures.forget(ref)
        self._answers.pop(ref, None)
        self._wanted[ref.kind, ref.name].discard(ref)
        if not self._wanted[ref.kind, ref.name]:
            del self._wanted[ref.kind, ref.name]

    def resource(self, kind: Kind) -> Resource | None:
        return self._shelves[kind].resource if kind in self._shelves else None

    async def read(self, ref: Ref) -> None:
        """Make `find` current. An object that cannot be read is an answer too, never an error."""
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
            found = self._in_doubt(ref, error)
        except Exception as error:  # noqa: BLE001
            self._failures.report(ref, _name(ref), "decode", error)
            _, earlier = self._answers.get(ref, (0, Lookup()))
            absence = f"cannot be read ({str(error)[:200]})"
            found = replace(earlier, due=False) if earlier.parent else Lookup(absence=absence)
        if self._is_wanted(ref):
            self._answer(ref, found)
        else:
            self.forget(ref)

    def _is_wanted(self, ref: Ref) -> bool:
        return ref in self._wanted.get((ref.kind, ref.name), ())

    def _in_doubt(self, ref: Ref, error: KubeError) -> Lookup:
        """A passing fault must not split a gang, or change a pending job."""
        now, (_, earlier) = time.monotonic(), self._answers.get(ref, (0, None))
        if earlier and not earlier.doubtful:
            return replace(earlier, due=False)
        since = self._doubted_at.setdefault(ref, now)
        absence = f"cannot be read at present ({str(error)[:200]})"
        return Lookup(absence=absence, doubtful=now - since < _DOUBT_SECONDS)

    def _answer(self, ref: Ref, found: Lookup) -> None:
        _, earlier = self._answers.pop(ref, (0, Lookup()))
        self._answers[ref] = (time.monotonic(), found)
        if found.gone and not earlier.gone:
            self._doubt_children(ref)
        self._announce(ref)

    def _doubt_children(self, gone: Ref) -> None:
        """They may have been orphaned, which only a watch would have told."""
        unwatched = {kind for kind, shelf in self._shelves.items() if not shelf.watched}
        for ref, (at, found) in self._answers.items() if unwatched else ():
            if ref.kind in unwatched and found.parent and found.parent.controller == gone:
                self._answers[ref] = (at, replace(found, due=True))

    def _announce(self, ref: Ref) -> None:
        for listener in self._listeners:
            try:
                listener(ref)
            except Exception as error:  # noqa: BLE001
                self._failures.report(ref, _name(ref), step_of(listener), error)

    async def _get(self, ref: Ref) -> Lookup:
        if (shelf := await self._shelf(ref.kind)) is None:
            return _UNSERVED
        if shelf.informer is None and time.monotonic() >= shelf.watch_at:
            shelf.watch_at = float("inf")
            self._to_watch.put_nowait((ref.kind, shelf))
        accept = JSON if ref.kind in parents.READERS else METADATA
        try:
            raw = await self._api.call("GET", shelf.resource.path(ref), accept=accept)
        except NotFoundError:
            return _ABSENT
        except NoRouteError:  # its CRD is gone, or serves another version now
            self._shelves.pop(ref.kind, None)
            raise
        parent = parents.parent(ref.kind, raw)
        return Lookup(parent) if ref.uid in ("", parent.uid) else _ABSENT

    async def _shelf(self, kind: Kind) -> _Shelf | None:
        if kind in self._shelves:
            return self._shelves[kind]
        async with self._discovering:
            if kind not in self._shelves and kind not in self._unserved:
                if resource := await discover(self._api, kind):
                    self._shelve(kind, resource)
                else:
                    self._unserved[kind] = True
            return self._shelves.get(kind)

    def _shelve(self, kind: Kind, resource: Resource) -> _Shelf:
        shelf = self._shelves[kind] = _Shelf(resource)
        shelf.store.subscribe(functools.partial(self._on_change, kind))
        return shelf

    def _on_change(self, kind: Kind, before: Parent | None, after: Parent | None) -> None:
        if before == after or (parent := after or before) is None:
            return
        for ref in list(self._wanted.get((kind, parent.name), ())):
            meant = parent.namespace in ("", ref.namespace) and ref.uid in ("", parent.uid)
            if meant and self._is_wanted(ref):  # an earlier answer may have led to `forget`
                # It stands for as long as the watch does, and is the last word if that ends.
                self._answer(ref, Lookup(after) if after else _ABSENT)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._expire_forever())
            while True:
                tasks.create_task(self._watch(*await self._to_watch.get()))

    async def _watch(self, kind: Kind, shelf: _Shelf) -> None:
        shelf.informer = Informer(
            self._api,
            shelf.resource.plural,
            "",
            functools.partial(parents.parent, kind),
            shelf.store,
            prefix=shelf.resource.prefix,
            metadata_only=kind not in parents.READERS,
            optional=True,
        )
        try:
            await shelf.informer.run()
        except (RejectedError, NoRouteError) as error:
            log.info("cannot watch a kind of owner; will poll", kind=str(kind), error=str(error))
        # A new shelf, since nothing would ever remove what the old one holds.
        if self._shelves.get(kind) is shelf:
            self._shelve(kind, shelf.resource).watch_at = time.monotonic() + _REWATCH_SECONDS
        for ref in [ref for refs in self._wanted.values() for ref in refs if ref.kind == kind]:
            self._announce(ref)

    async def _expire_forever(self) -> None:
        while True:
            await asyncio.sleep(_EXPIRY_PACE)
            limit = time.monotonic() - _FRESH_SECONDS
            for ref, (at, found) in self._answers.items():
                if at > limit:
                    break
                shelf = self._shelves.get(ref.kind)
                if not found.due and (found.doubtful or not (shelf and shelf.watched)):
                    self._answers[ref] = (at, replace(found, due=True))
                    self._announce(ref)
                    break
