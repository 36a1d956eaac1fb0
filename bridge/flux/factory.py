"""Builds Flux back ends from the settings."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from bridge.flux import wire
from bridge.flux.backend import FluxBackend
from bridge.flux.connection import Connection
from bridge.flux.eventlog import DEFAULT_QUEUE
from bridge.flux.placeholders import Executor
from bridge.model.backend import Backend, BridgeIdentity
from bridge.model.errors import BackendError
from bridge.model.ownership import Owner

_WEBHOOK_SECONDS = 2


class FluxSettings(Protocol):
    """The part of the bridge's settings that this package reads."""

    @property
    def cluster(self) -> str: ...
    @property
    def flux_uri(self) -> str: ...
    @property
    def flux_executor(self) -> Executor: ...
    @property
    def slurm_timeout_seconds(self) -> float: ...


class FluxFactory:
    """Flux's BackendFactory. A connection carries a journal, so each back end has its own."""

    def __init__(self, settings: FluxSettings) -> None:
        self._settings = settings
        self._may_write: Callable[[], bool] = lambda: True

    def connection(self) -> Connection:
        connection = Connection(self._settings.flux_uri, self._settings.slurm_timeout_seconds)
        connection.may_write = lambda: self._may_write()  # noqa: PLW0108
        return connection

    def new_backend(self, identity: BridgeIdentity) -> Backend:
        owner = Owner(
            identity.instance,
            identity.kubernetes_cluster,
            self._settings.cluster,
            identity.clusters,
        )
        return FluxBackend(self.connection(), owner, self._settings.flux_executor)

    def write_only_if(self, allowed: Callable[[], bool]) -> None:
        self._may_write = allowed

    async def partitions(self) -> frozenset[str] | None:
        flux = self.connection()
        try:
            async with asyncio.timeout(_WEBHOOK_SECONDS), flux.opened():
                config = await flux.read("config.get", {}, wire.Config)
        except (BackendError, TimeoutError):
            return None
        return frozenset(config.queues or (DEFAULT_QUEUE,))

    async def close(self) -> None:
        """Each connection has closed with its user."""
