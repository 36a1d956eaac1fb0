"""The pools that namespaces name in their annotations, as far as the user may read them."""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote

from cachetools import TTLCache

from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.k8s.api import KubeError, NotFoundError, RejectedError
from bridge.k8s.namespace_cache import namespace
from bridge.model.errors import ConfigError
from bridge.model.pod import Pod
from bridge.reconcile.parallel import in_parallel

_PATH = "/api/v1/namespaces"
_FRESH_SECONDS = 10
_READ_SECONDS = 5  # a manifest can be explained though the cluster does not answer


def with_namespace_pool(pod: Pod, pool: str) -> Pod:
    return replace(pod, workload=replace(pod.workload, namespace_pool=pool)) if pool else pod


class NamespacePools:
    def __init__(self, access: Access, known: Mapping[str, str] | None = None) -> None:
        """The namespaces in `known` are not read."""
        self._access = access
        self._known = known or {}
        self._recent: TTLCache[str, str] = TTLCache(math.inf, _FRESH_SECONDS)
        self.unreadable: set[str] = set()

    async def _get_or_list(self, name: str) -> str:
        """A user may usually get a namespace, and the bridge's own account may only list them."""
        try:
            found = [await self._access.api.call("GET", f"{_PATH}/{quote(name, safe='')}")]
        except NotFoundError:
            return ""
        except RejectedError:
            found = await list_objects(self._access, _PATH, fieldSelector=f"metadata.name={name}")
        return next((namespace(raw).pool for raw in found), "")

    async def _read(self, name: str) -> str:
        try:
            async with asyncio.timeout(_READ_SECONDS):
                return await self._get_or_list(name)
        except ConfigError:  # there is no cluster to ask
            return ""
        except (KubeError, TimeoutError, ValueError):  # a manifest's namespace can be any text
            self.unreadable.add(name)
            return ""

    async def apply(self, pods: Sequence[Pod], names: Iterable[str] | None = None) -> list[Pod]:
        """Call it after `with_workloads`. With `names`, only those namespaces are read."""
        pools = {**self._recent, **self._known}

        async def read(name: str) -> None:
            pools[name] = self._recent[name] = await self._read(name)

        wanted = {pod.namespace for pod in pods} if names is None else set(names)
        await in_parallel(read, sorted(wanted - pools.keys()))
        return [with_namespace_pool(pod, pools.get(pod.namespace, "")) for pod in pods]
