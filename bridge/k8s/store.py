"""Objects by UID, with indexes. A name that is used again is a new object."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Generic, Protocol, TypeVar


class Versioned(Protocol):
    @property
    def uid(self) -> str: ...

    @property
    def version(self) -> int: ...


T = TypeVar("T", bound=Versioned)


class Store(Generic[T]):
    def __init__(self) -> None:
        self._items: dict[str, T] = {}
        self._assumed: set[str] = set()
        self._indexes: list[tuple[Callable[[T], Iterable[str]], dict[str, set[str]]]] = []
        self._listeners: list[Callable[[T | None, T | None], None]] = []

    @property
    def all(self) -> Collection[T]:
        return self._items.values()

    def get(self, uid: str) -> T | None:
        return self._items.get(uid)

    def has_seen(self, uid: str, version: int) -> bool:
        """Would this version tell nothing new? Our writes put theirs here ahead of the watch."""
        if (known := self._items.get(uid)) is None:
            return False
        return known.version > version or (known.version == version and uid not in self._assumed)

    def index(self, key: Callable[[T], str | None]) -> Callable[[str], list[T]]:
        """Return a look-up by `key`. Call this while the store is empty."""
        return self.multi_index(lambda item: () if (value := key(item)) is None else (value,))

    def multi_index(self, keys: Callable[[T], Iterable[str]]) -> Callable[[str], list[T]]:
        uids: dict[str, set[str]] = defaultdict(set)
        self._indexes.append((keys, uids))
        return lambda value: [self._items[uid] for uid in sorted(uids.get(value, ()))]

    def subscribe(self, listener: Callable[[T | None, T | None], None]) -> None:
        """Hear of each new version, as (before, after)."""
        self._listeners.append(listener)

    def set(self, uid: str, item: T | None) -> None:
        before = self._items.pop(uid, None)
        self._assumed.discard(uid)
        if item:
            self._items[uid] = item
        for keys, uids in self._indexes:
            earlier, later = keys(before) if before else (), keys(item) if item else ()
            if earlier == later:
                continue
            for value in set(earlier):
                uids[value].discard(uid)
                if not uids[value]:
                    del uids[value]
            for value in later:
                uids[value].add(uid)
        if before or item:
            for listener in self._listeners:
                listener(before, item)

    def advance(self, item: T) -> None:
        """Update an object that is present, unless we know a later version."""
        if (known := self._items.get(item.uid)) and item.version >= known.version:
            self.set(item.uid, item)

    def assume(self, item: T) -> Callable[[], None]:
        """Show what a write should give, until the watch tells. Returns how to take that back."""
        before = self._items.get(item.uid)
        if before and not self.has_seen(item.uid, item.version):
            self.set(item.uid, item)
            self._assumed.add(item.uid)

        def undo() -> None:
            if self._items.get(item.uid) is item:
                self.set(item.uid, before)
                self._assumed.add(item.uid)  # what is back may be a guess too

        return undo
