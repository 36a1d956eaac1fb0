"""Opens the connections to both sides."""

import contextlib
from collections.abc import AsyncIterator

from bridge.config import Settings
from bridge.k8s import credentials
from bridge.k8s.api import Api
from bridge.observe import metrics
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token


def to_slurm(settings: Settings, token: Token) -> Connection:
    """Raises ConfigError."""
    return Connection(
        settings.slurm_rest_api,
        token,
        ca_file=settings.slurm_ca_file,
        version=settings.slurm_api_version,
        connections=settings.slurm_connections,
        timeout=settings.slurm_timeout_seconds,
        rate=settings.slurm_requests_per_second,
    )


@contextlib.asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[tuple[Api, Connection]]:
    """Raises ConfigError."""
    token = Token()
    metrics.TOKEN_EXPIRY.set_function(token.expiry)
    async with contextlib.AsyncExitStack() as stack:
        connection = to_slurm(settings, token)
        stack.push_async_callback(connection.close)
        login = await credentials.log_in()
        api = Api(login.client, login.refresh)
        stack.push_async_callback(api.close)
        yield api, connection
