"""A user's connections to Kubernetes and the back ends. A missing one is an error only if used."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

from bridge.backends import backend_kind
from bridge.client.terms import Terms, terms_of
from bridge.config import Settings
from bridge.flux.command_queries import FluxQueries
from bridge.k8s import credentials
from bridge.k8s.api import Api
from bridge.model.command_queries import CommandQueries
from bridge.model.errors import BackendError, BridgeError, ConfigError
from bridge.model.policy import Policy
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.command_queries import SlurmQueries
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


async def _open_slurm(settings: Settings, stack: contextlib.AsyncExitStack) -> CommandQueries:
    slurm = SlurmQueries(open_connection(settings, Token(file=settings.token_file)))
    stack.push_async_callback(slurm.connection.close)
    await slurm.connection.discover()
    if settings.cluster:
        await slurm.check_controller()
    return slurm


async def _open_flux(settings: Settings, stack: contextlib.AsyncExitStack) -> CommandQueries:
    flux = FluxQueries(settings.flux_uri, settings.slurm_timeout_seconds, settings.cluster)
    stack.push_async_callback(flux.close)
    await flux.open()
    return flux


_OPENERS = {"": _open_slurm, "flux": _open_flux}


class Access:
    """With the setting `clusters`, it has no back end, and each of its `clusters` has one."""

    def __init__(
        self, settings: Settings, target: Target, on_outage: Callable[["Access"], None]
    ) -> None:
        """`on_outage` hears of each cluster that the command must do without."""
        self.settings, self.policy = settings, settings.policy
        self.target = target
        self.namespace = target.namespace or "default"
        self.queries: CommandQueries | None = None
        self.outage: str | None = None  # why there is none, if one was expected
        self.clusters = {settings.cluster: self}  # those that the target covers, by name
        self.policies = {name: each.policy for name, each in settings.by_cluster.items()}
        self._on_outage = on_outage
        self._api: Api | str = "Kubernetes has not been asked"

    @property
    def cluster(self) -> str:
        return self.settings.cluster

    @property
    def backend(self) -> str:
        """Its kind, as a job's record names it."""
        return backend_kind(self.settings)

    @property
    def terms(self) -> Terms:
        return terms_of(self.backend)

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
        self.queries, self.outage = None, why.rstrip(".")
        self._on_outage(self)

    async def _connect_backend(self, stack: contextlib.AsyncExitStack) -> None:
        if not self.target.covers(self.cluster):
            name = self.terms.name
            self._give_up(
                f"the settings have no `clusters`, so their {name} may be another cluster"
            )
            return
        try:
            async with asyncio.timeout(_SLURM_SECONDS):
                self.queries = await _OPENERS[self.backend](self.settings, stack)
        except TimeoutError:
            self._give_up(f"no answer from {self.terms.server} in {_SLURM_SECONDS} s")
        except BridgeError as error:
            self._give_up(str(error))

    def _for_cluster(self, settings: Settings) -> "Access":
        own = copy.copy(self)
        own.settings, own.policy = settings, self.policies[settings.cluster]
        own.clusters = {settings.cluster: own}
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
            async with self.backends_opened(wanted=slurm):
                yield

    @contextlib.asynccontextmanager
    async def backends_opened(self, *, wanted: bool) -> AsyncIterator[None]:
        """For a command that learns only later whether it needs them."""
        async with contextlib.AsyncExitStack() as stack:
            known = (e for e in self.clusters.values() if wanted and e.settings.address)
            await asyncio.gather(*(each._connect_backend(stack) for each in known))
            yield

    async def _ask(self, query: Callable[["Access", CommandQueries], Awaitable[T]]) -> T | None:
        if self.queries is None:
            return None
        if not self.cluster:
            return await query(self, self.queries)
        limit = max(_SLURM_SECONDS, self.settings.slurm_timeout_seconds)
        try:
            async with asyncio.timeout(limit):
                return await query(self, self.queries)
        except TimeoutError:
            self._give_up(f"no answer from {self.terms.server} in {limit:g} s")
        except BackendError as error:
            self._give_up(str(error))
        return None

    async def ask(self, query: Callable[["Access", CommandQueries], Awaitable[T]]) -> dict[str, T]:
        """Asks all clusters at once, and returns the answers that are not None, by cluster.

        One of `clusters` that fails or hangs is not asked again. A lone one's error is raised.
        """
        answers = await asyncio.gather(*(each._ask(query) for each in self.clusters.values()))
        pairs = zip(self.clusters, answers, strict=True)
        return {name: answer for name, answer in pairs if answer is not None}
