"""A user's connections to Kubernetes and Slurm. A missing one is an error only when it is used."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from urllib.parse import quote

from bridge.config import Settings
from bridge.k8s import credentials
from bridge.k8s.api import Api
from bridge.model.errors import BridgeError, ConfigError
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.factory import open_connection

_SLURM_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Target:
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    all_namespaces: bool = False


class Access:
    def __init__(self, settings: Settings, target: Target) -> None:
        self.settings, self.policy = settings, settings.policy
        self.target = target
        self.namespace = target.namespace or "default"
        self.slurm: Connection | None = None
        self.slurm_error: str | None = None  # set only if a connection was tried
        self._api: Api | str = "Kubernetes has not been asked"

    @property
    def api(self) -> Api:
        if isinstance(self._api, str):
            raise ConfigError(self._api)
        return self._api

    @property
    def scope(self) -> str:
        return "any namespace" if self.target.all_namespaces else f"the namespace {self.namespace}"

    def path(self, resource: str, namespace: str | None = None, prefix: str = "/api/v1") -> str:
        """The API path of a resource.

        With no `namespace`, it follows -n and -A. An empty `namespace` means all namespaces.
        """
        if namespace is None:
            namespace = "" if self.target.all_namespaces else self.namespace
        return f"{prefix}{namespace and '/namespaces/'}{quote(namespace, safe='')}/{resource}"

    async def _connect_kubernetes(self, stack: contextlib.AsyncExitStack) -> None:
        try:
            login = await credentials.log_in(self.target.kubeconfig, self.target.context)
        except ConfigError as error:
            self._api = str(error)
            return
        self._api = Api(login.client, login.refresh)
        stack.push_async_callback(self._api.close)
        self.namespace = self.target.namespace or login.namespace

    async def _connect_slurm(self, stack: contextlib.AsyncExitStack) -> None:
        try:
            slurm = open_connection(self.settings, Token(file=self.settings.token_file))
            stack.push_async_callback(slurm.close)
            async with asyncio.timeout(_SLURM_SECONDS):
                await slurm.discover()
        except TimeoutError:
            self.slurm_error = f"no answer from slurmrestd in {_SLURM_SECONDS} s"
        except BridgeError as error:
            self.slurm_error = str(error).rstrip(".")
        else:
            self.slurm = slurm

    @contextlib.asynccontextmanager
    async def opened(self, *, slurm: bool = True) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            await self._connect_kubernetes(stack)
            if slurm and self.settings.slurm_rest_api:
                await self._connect_slurm(stack)
            yield
