"""Opens a connection to slurmrestd from the settings, and builds back ends on it."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

from bridge.model.backend import Backend, BridgeIdentity
from bridge.model.ownership import Owner
from bridge.observe import metrics
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.backend import SlurmBackend
from bridge.slurmrest.nodes.partitions import PartitionNames


class SlurmSettings(Protocol):
    """The part of the bridge's settings that this package reads."""

    @property
    def slurm_rest_api(self) -> str: ...
    @property
    def cluster(self) -> str: ...
    @property
    def token_file(self) -> Path | None: ...
    @property
    def slurm_ca_file(self) -> Path | None: ...
    @property
    def slurm_api_version(self) -> str | None: ...
    @property
    def slurm_connections(self) -> int: ...
    @property
    def slurm_timeout_seconds(self) -> float: ...
    @property
    def slurm_requests_per_second(self) -> float | None: ...
    @property
    def fast_path(self) -> bool: ...
    @property
    def shrink_gangs(self) -> bool: ...
    @property
    def sweep_seconds(self) -> float: ...


def open_connection(settings: SlurmSettings, token: Token) -> Connection:
    """Raises ConfigError."""
    return Connection(
        settings.slurm_rest_api,
        token,
        ca_file=settings.slurm_ca_file,
        version=settings.slurm_api_version,
        connections=settings.slurm_connections,
        timeout=settings.slurm_timeout_seconds,
        rate=settings.slurm_requests_per_second,
        cluster=settings.cluster,
    )


class SlurmFactory:
    """Slurm's BackendFactory."""

    def __init__(self, connection: Connection, settings: SlurmSettings) -> None:
        self._connection = connection
        self._settings = settings
        self._partitions = PartitionNames(connection)

    @classmethod
    def open(cls, settings: SlurmSettings) -> Self:
        """Raises ConfigError. But one cluster's bad token file stops no other."""
        token = Token(file=settings.token_file, lazy=bool(settings.cluster))
        metrics.TOKEN_EXPIRY.set_function(token.expiry)
        return cls(open_connection(settings, token), settings)

    def new_backend(self, identity: BridgeIdentity) -> Backend:
        return SlurmBackend(
            self._connection,
            Owner(
                identity.instance,
                identity.kubernetes_cluster,
                self._connection.cluster,
                identity.clusters,
            ),
            fast_path=self._settings.fast_path,
            sweep_seconds=self._settings.sweep_seconds,
            signing_key=identity.signing_key,
            shrink_gangs=self._settings.shrink_gangs,
        )

    def write_only_if(self, allowed: Callable[[], bool]) -> None:
        self._connection.may_write = allowed

    async def partitions(self) -> frozenset[str] | None:
        return await self._partitions.get()

    async def close(self) -> None:
        await self._connection.close()
