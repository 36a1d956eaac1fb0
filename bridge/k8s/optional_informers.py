"""Informers for kinds that a cluster may not serve, or may not let us read."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from bridge.k8s.api import Api, Json, NoRouteError, NotFoundError, RejectedError
from bridge.k8s.informer import Informer
from bridge.k8s.store import Store

_RETRY_SECONDS = 60

Kind = tuple[str, Callable[[Json], Any], Store[Any]]  # the API's path, a decoder, and the store


class OptionalInformers:
    """A kind that cannot be read is tried again later. Only the pods that need it wait."""

    def __init__(self, api: Api, kinds: Iterable[Kind]) -> None:
        self.listeners: list[Callable[[], None]] = []  # of changes in `error`
        self._informers = {
            (prefix, store.kind): Informer(
                api, store.kind, "", read, store, prefix=prefix, optional=True
            )
            for prefix, read, store in kinds
        }
        self._errors: dict[str, str] = {}  # by kind

    @property
    def error(self) -> str | None:
        """Why the kinds cannot all be read, if so."""
        return max(self._errors.values()) if self._errors else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for prefix, kind in self._informers:
                tasks.create_task(self._follow(prefix, kind))

    async def synced(self) -> None:
        """Wait until each kind has been listed, or refused."""
        for informer in self._informers.values():
            await informer.synced.wait()

    async def _follow(self, prefix: str, kind: str) -> None:
        informer = self._informers[prefix, kind]
        informer.on_listed = lambda: self._set_error(kind, None)
        while True:
            try:
                await informer.run()
            except (NoRouteError, NotFoundError):
                self._set_error(
                    kind, f"this cluster does not serve {prefix.removeprefix('/apis/')}"
                )
            except RejectedError:
                self._set_error(kind, f"slurm-bridge may not list and watch {kind}")
            informer.synced.set()
            await asyncio.sleep(_RETRY_SECONDS)

    def _set_error(self, kind: str, error: str | None) -> None:
        before = self._errors.pop(kind, None)
        if error:
            self._errors[kind] = error
        for listener in self.listeners if error != before else ():
            listener()
