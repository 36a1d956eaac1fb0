"""Objects by UID, with indexes. A name that is used again is a new object.

Indexes and listeners run the code of other layers. If one raises, the rest go on without it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Generic, Protocol, TypeVar

from bridge.k8s.skipped_objects import Failures, step_of
from bridge.model.frozen_index import Index


class Versioned(Protocol):
    @property
    def uid(self) -> str: ...

    @property
    def version(self) -> int: ...


T = TypeVar("T", bound=Versioned)


def _name(item: Versioned) -> str:
    return f"{getattr(item, 'namespace', '')}/{getattr(item, 'name', item.uid)}".lstrip("/")


class _Index(Generic[T]):
    def __init__(self, keys: Callable[[T], Iterable[str]]) -> None:
        self._keys = keys
        self._stale: dict[str, tuple[str, ...]] = {}  # the last keys of those that `keys` fails on
        self.uids: dict[str, set[str]] = defaultdict(set)

    def update(self, uid: str, before: T | None, after: T | None) -> None:
        """If this raises, the object stays under its old keys, so that it does not look deleted."""
        earlier = self._stale.pop(uid, None)
        if earlier is None:
            earlier = tuple(self._keys(before)) if before else ()
        try:
            later = tuple(self._keys(after)) if after else ()
        except Exception:
            self._stale[uid] = earlier
            raise
        if earlier != later:
            for value in set(earlier):
                self.uids[value].discard(uid)
                if not self.uids[value]:
                    del self.uids[value]
            for value in later:
                self.uids[value].add(uid)


class Store(Generic[T]):
    def __init__(self, kind: str = "other") -> None:
        """`kind` labels its failures in the log and the metrics."""
        self.kind, self.failures = kind, Failures(kind)
        self._items: dict[str, T] = {}
        self._assumed: set[str] = set()
        self._indexes: list[_Index[T]] = []
        self._listeners: list[Callable[[T | None, T | None], None]] = []

    @property
    def all(self) -> Collection[T]:
        return self._items.values()

    def get(self, uid: str) -> T | None:
        return self._items.get(uid)

    def has_seen(self, uid: str, version: int) -> bool:
        """Whether the store has this version or a later one. Our writes precede the watch."""
        if (known := self._items.get(uid)) is None:
            return False
        return known.version > version or (known.version == version and uid not in self._assumed)

    def index(self, key: Callable[[T], str | None]) -> Callable[[str], list[T]]:
        """Return a look-up by `key`. Call this while the store is empty."""
        return self.multi_index(lambda item: () if (value := key(item)) is None else (value,))

    def multi_index(self, keys: Callable[[T], Iterable[str]]) -> Callable[[str], list[T]]:
        self._indexes.append(index := _Index(keys))
        return lambda value: [self._items[uid] for uid in sorted(index.uids.get(value, ()))]

    def frozen_index(self, keys: Callable[[T], Iterable[str]]) -> Callable[[], Index[T]]:
        """Return a way to get an index that later changes leave as it is.

        The index is copied only at the first change after a caller has taken it.
        """
        look_up = self.multi_index(keys)
        current: dict[str, list[T]] = {}
        taken = False

        def update(*versions: T | None) -> None:
            nonlocal current, taken
            for key in {key for item in versions if item for key in keys(item)}:
                if taken:
                    current, taken = dict(current), False
                if found := look_up(key):
                    current[key] = found
                else:
                    current.pop(key, None)

        def take() -> Index[T]:
            nonlocal taken
            taken = True
            return current

        self.subscribe(update)
        return take

    def subscribe(self, listener: Callable[[T | None, T | None], None]) -> None:
        """Calls `listener` with (before, after) on each change."""
        self._listeners.append(listener)

    def set(self, uid: str, item: T | None) -> None:
        before = self._items.pop(uid, None)
        self._assumed.discard(uid)
        if item:
            self._items[uid] = item
        if subject := item or before:
            for index in self._indexes:
                try:
                    index.update(uid, before, item)
                except Exception as error:  # noqa: BLE001
                    self.failures.report(uid, _name(subject), "index", error)
            for listener in self._listeners:
                try:
                    listener(before, item)
                except Exception as error:  # noqa: BLE001
                    self.failures.report(uid, _name(subject), step_of(listener), error)
        if item is None:
            self.failures.forget(uid)

    def advance(self, item: T) -> None:
        """Update an object that is present, unless we know a later version."""
        if (known := self._items.get(item.uid)) and item.version >= known.version:
            self.set(item.uid, item)

    def assume(self, item: T) -> Callable[[], None]:
        """Stores the expected result of a write until the watch confirms it. Returns an undo."""
        before = self._items.get(item.uid)
        if before and not self.has_seen(item.uid, item.version):
            self.set(item.uid, item)
            self._assumed.add(item.uid)

        def undo() -> None:
            if self._items.get(item.uid) is item:
                self.set(item.uid, before)
                self._assumed.add(item.uid)  # the restored version may be an assumed one too

        return undo
