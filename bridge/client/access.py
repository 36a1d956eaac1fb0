"""A user's connections to Kubernetes and Slurm. A missing one is an error only when it is used."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

from bridge.config import Settings
from bridge.k8s import credentials
from bridge.k8s.api import Api
from bridge.model.errors import BackendError, BridgeError, ConfigError
from bridge.model.policy import Policy
from bridge.slurmrest import command_queries
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.factory import open_connection

_SLURM_SECONDS = 5

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Target:
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    all_namespaces: bool = False
    clusters: tuple[str, ...] = ()  # empty for all

    def covers(self, cluster: str | None) -> bool:
        return not self.clusters or cluster in self.clusters


class Access:
    """With the setting `clusters`, it has no Slurm itself, and each of its `clusters` has one."""

    def __init__(
        self, settings: Settings, target: Target, on_outage: Callable[["Access"], None]
    ) -> None:
        """`on_outage` hears of each cluster that the command must do without."""
        self.settings, self.policy = settings, settings.policy
        self.target = target
        self.namespace = target.namespace or "default"
        self.slurm: Connection | None = None
        self.slurm_error: str | None = None  # why there is none, if one was expected
        self.clusters = {settings.cluster: self}  # those that the target covers, by name
        self.policies = {name: each.policy for name, each in settings.by_cluster.items()}
        self._on_outage = on_outage
        self._api: Api | str = "Kubernetes has not been asked"

    @property
    def cluster(self) -> str:
        return self.settings.cluster

    def policy_of(self, cluster: str) -> Policy:
        return self.policies.get(cluster, self.policy)

    @property
    def api(self) -> Api:
        if isinstance(self._api, str):
            raise ConfigError(self._api)
        return self._api

    @property
    def scope(self) -> str:
        return "any namespace" if self.target.all_namespaces else f"the namespace {self.namespace}"

    @property
    def cluster_scope(self) -> str:
        """A clause with its leading space, or nothing."""
        return f" in {' or '.join(self.target.clusters)}" if self.target.clusters else ""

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

    def _give_up(self, why: str) -> None:
        self.slurm, self.slurm_error = None, why.rstrip(".")
        self._on_outage(self)

    async def _connect_slurm(self, stack: contextlib.AsyncExitStack) -> None:
        if not self.target.covers(self.cluster):
            self._give_up("the settings have no `clusters`, so their Slurm may be another cluster")
            return
        try:
            slurm = open_connection(self.settings, Token(file=self.settings.token_file))
            stack.push_async_callback(slurm.close)
            async with asyncio.timeout(_SLURM_SECONDS):
                await slurm.discover()
                if self.cluster:
                    await command_queries.check_controller(slurm)
        except TimeoutError:
            self._give_up(f"no answer from slurmrestd in {_SLURM_SECONDS} s")
        except BridgeError as error:
            self._give_up(str(error))
        else:
            self.slurm = slurm

    def _for_cluster(self, settings: Settings) -> "Access":
        own = copy.copy(self)
        own.settings, own.policy = settings, self.policies[settings.cluster]
        own.clusters = {settings.cluster: own}
        own.slurm_error = None if settings.slurm_rest_api else "the commands can ask only Slurm"
        return own

    @contextlib.asynccontextmanager
    async def opened(self, *, slurm: bool = True) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            await self._connect_kubernetes(stack)
            if self.policy.clusters:
                self.clusters = {
                    name: self._for_cluster(settings)
                    for name, settings in self.settings.by_cluster.items()
                    if self.target.covers(name)
                }
            wanted = (e for e in self.clusters.values() if slurm and e.settings.slurm_rest_api)
            await asyncio.gather(*(each._connect_slurm(stack) for each in wanted))
            yield

    async def _ask(self, query: Callable[["Access", Connection], Awaitable[T]]) -> T | None:
        if self.slurm is None:
            return None
        if not self.cluster:
            return await query(self, self.slurm)
        limit = max(_SLURM_SECONDS, self.settings.slurm_timeout_seconds)
        try:
            async with asyncio.timeout(limit):
                return await query(self, self.slurm)
        except TimeoutError:
            self._give_up(f"no answer from slurmrestd in {limit:g} s")
        except BackendError as error:
            self._give_up(str(error))
        return None

    async def ask(self, query: Callable[["Access", Connection], Awaitable[T]]) -> dict[str, T]:
        """Asks all clusters at once, and returns the answers that are not None, by cluster.

        One of `clusters` that fails or hangs is not asked again. A lone Slurm's error is raised.
        """
        answers = await asyncio.gather(*(each._ask(query) for each in self.clusters.values()))
        pairs = zip(self.clusters, answers, strict=True)
        return {name: answer for name, answer in pairs if answer is not None}
