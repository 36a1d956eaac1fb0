"""Opens the connections to Kubernetes and to the back end."""

import contextlib
from collections.abc import AsyncIterator

from bridge.backends import open_backend
from bridge.config import Settings
from bridge.k8s import credentials
from bridge.k8s.api import Api
from bridge.model.backend import BackendFactory


@contextlib.asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[tuple[Api, BackendFactory]]:
    """Raises ConfigError."""
    async with contextlib.AsyncExitStack() as stack:
        factory = open_backend(settings)
        stack.push_async_callback(factory.close)
        login = await credentials.log_in()
        api = Api(login.client, login.refresh)
        stack.push_async_callback(api.close)
        yield api, factory
