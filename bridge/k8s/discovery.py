"""Where the API server serves a kind."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from bridge.k8s.api import Api, NoRouteError, NotFoundError
from bridge.k8s.wire import Named, Wire
from bridge.model.workload import Kind, Ref

# Owner references are users' text. The core group holds Secrets, and only one kind of workload.
_GROUP = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_CORE_WORKLOAD = Kind("", "ReplicationController")


class _Version(Wire):
    group_version: str


class _Group(Wire):
    versions: tuple[_Version, ...]  # the preferred one first


class _Resource(Named):
    kind: str
    namespaced: bool
    short_names: tuple[str, ...] = ()


class _Resources(Wire):
    resources: tuple[_Resource, ...]


@dataclass(frozen=True)
class Resource:
    prefix: str  # such as /apis/batch/v1
    plural: str
    namespaced: bool
    has_status: bool  # as a subresource
    short_names: tuple[str, ...] = ()

    def path(self, ref: Ref) -> str:
        scope = f"/namespaces/{quote(ref.namespace, safe='')}" if self.namespaced else ""
        if not ref.name.strip("."):
            raise NotFoundError(f"no object can be called {ref.name!r}")
        return f"{self.prefix}{scope}/{self.plural}/{quote(ref.name, safe='')}"


async def discover(api: Api, kind: Kind) -> Resource | None:
    """None if it is not served. Raises KubeError, or ValueError on bad input."""
    prefixes = ["/api/v1"] if kind == _CORE_WORKLOAD else []
    try:
        if _GROUP.fullmatch(kind.group):
            group = _Group.model_validate(await api.call("GET", f"/apis/{kind.group}"))
            prefixes = [f"/apis/{each.group_version}" for each in group.versions]
        for prefix in prefixes:
            if found := await _served_at(api, prefix, kind.name):
                return found
    except (NotFoundError, NoRouteError):
        pass
    return None


async def served(api: Api, api_version: str, kind: str) -> Resource | None:
    """Like `discover`, but for any kind, in a given version."""
    prefix = f"/apis/{quote(api_version)}" if "/" in api_version else f"/api/{quote(api_version)}"
    try:
        return await _served_at(api, prefix, kind)
    except (NotFoundError, NoRouteError):
        return None


async def _served_at(api: Api, prefix: str, kind: str) -> Resource | None:
    resources = _Resources.model_validate(await api.call("GET", prefix)).resources
    for each in resources:
        if each.kind == kind and "/" not in each.name:
            has_status = any(other.name == f"{each.name}/status" for other in resources)
            return Resource(prefix, each.name, each.namespaced, has_status, each.short_names)
    return None
