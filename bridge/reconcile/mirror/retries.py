"""Spaces out the writes of one kind that fail in one namespace."""

import asyncio
from collections.abc import Callable, Iterable

from bridge.model.backoff import backoff

_SECONDS = 1, 60
_MAX_REFUSED = 3  # when so many objects have failed, the cause is the namespace's, as for a quota


class Retries:
    def __init__(self, retry: Callable[[Iterable[str]], None]) -> None:
        self._retry = retry
        self.failures = 0
        self._failed: dict[str, None] = {}  # since the timer was set
        self._held: dict[str, None] = {}

    def holds(self, name: str) -> bool:
        """If so, it is tried when the timer ends."""
        if name in self._failed:
            return True
        if is_held := len(self._failed) >= _MAX_REFUSED:
            self._held[name] = None
        return is_held

    def note_failure(self, name: str) -> None:
        if not self._failed:
            self.failures += 1
            asyncio.get_running_loop().call_later(backoff(self.failures, *_SECONDS), self._resume)
        self._failed[name] = None

    @property
    def is_waiting(self) -> bool:
        return bool(self._failed)

    def _resume(self) -> None:
        """Those that failed go last, or one that always fails would keep out the rest."""
        names, self._held, self._failed = [*self._held, *self._failed], {}, {}
        self._retry(names)
