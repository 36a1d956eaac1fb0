"""Finds the API server and our credentials, through kubernetes_asyncio."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from bridge.k8s import client_library
from bridge.k8s.client_library import ApiClient, Configuration
from bridge.k8s.proxy import proxy_for
from bridge.model.errors import ConfigError

# Renews the token. If the client certificate has changed, returns a client that uses the new one.
Refresh = Callable[[], Awaitable[ApiClient | None]]

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Login:
    client: ApiClient
    refresh: Refresh | None
    namespace: str


def _certificate(settings: Configuration) -> dict[str, bytes]:
    names = filter(None, (settings.cert_file, settings.key_file))
    return {name: Path(name).read_bytes() for name in names}


def _refresher(settings: Configuration, reload: Callable[[], Awaitable[None]]) -> Refresh:
    in_use = _certificate(settings)

    async def refresh() -> ApiClient | None:
        nonlocal in_use
        await reload()
        if (latest := _certificate(settings)) == in_use:
            return None
        client = ApiClient(settings)  # raises if only one of the two files is new as yet
        for name in in_use.keys() - latest.keys():
            client_library.remove_temporary_file(name)
        in_use = latest
        return client

    return refresh


async def _load(
    settings: Configuration, files: str, context: str | None
) -> tuple[Refresh | None, str]:
    if not files:
        client_library.load_incluster_config(settings)  # this one re-reads its token by itself
        return None, _OWN_NAMESPACE.read_text().strip()  # noqa: ASYNC240
    loader = await client_library.load_kube_config(
        files, context, client_configuration=settings, persist_config=False
    )
    chosen = (loader.current_context or {}).get("context", {})
    refresh = _refresher(settings, lambda: loader.load_and_set(settings))
    return refresh, chosen.get("namespace") or "default"


async def log_in(kubeconfig: str | None = None, context: str | None = None) -> Login:
    """Use KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    files = kubeconfig or os.environ.get("KUBECONFIG", "")
    if not files and (context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        files = os.path.expanduser("~/.kube/config")  # noqa: PTH111, ASYNC240 - never raises
    if files and not any(Path(name).is_file() for name in files.split(os.pathsep)):  # noqa: ASYNC240
        raise ConfigError(f"No kubeconfig at {files}. Set KUBECONFIG, or run in a pod.")
    settings = Configuration()
    settings.connection_pool_maxsize = 0  # no limit: each followed log holds a connection
    # From 3.13 Python demands extensions that older cluster CAs lack, and that Go does without.
    settings.disable_strict_ssl_verification = True
    settings.trust_env = False  # or aiohttp would read the variables in a thread for each request
    try:
        refresh, namespace = await _load(settings, files, context)
        settings.proxy = settings.proxy or proxy_for(str(settings.host), os.environ)
        return Login(ApiClient(settings), refresh, namespace)
    except Exception as error:  # noqa: BLE001 - the library lets through whatever a bad file causes
        # A YAML error would quote the file, tokens and all.
        safe = isinstance(error, client_library.ConfigException | OSError)
        cause = str(error).splitlines()[0] if safe else "it is malformed"
        source = f"the kubeconfig {files}" if files else "the pod's service account"
        raise ConfigError(f"Cannot use {source}: {cause}. Check it with kubectl.") from None
