"""Opens the connections to Kubernetes and to each back end."""

import contextlib
from collections.abc import AsyncIterator, Mapping

from bridge.backends import open_backend
from bridge.config import Settings
from bridge.k8s import credentials
from bridge.k8s.api import Api
from bridge.model.backend import BackendFactory
from bridge.observe import metrics
from bridge.observe.by_cluster import working_for

Factories = Mapping[str, BackendFactory]  # by the name of the cluster, in order of preference


@contextlib.asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[tuple[Api, Factories]]:
    """Raises ConfigError."""
    async with contextlib.AsyncExitStack() as stack:
        clusters, factories = settings.by_cluster, dict[str, BackendFactory]()
        metrics.serve_clusters(clusters)
        for name, own in clusters.items():
            with working_for(name):
                factories[name] = open_backend(own)
            stack.push_async_callback(factories[name].close)
        login = await credentials.log_in()
        api = Api(login.client, login.refresh)
        stack.push_async_callback(api.close)
        yield api, factories
