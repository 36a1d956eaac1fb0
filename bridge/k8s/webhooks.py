"""The webhook's Secret and its two configurations. The manifests create them empty."""

import base64
import json
from collections.abc import Mapping

from bridge.k8s.api import MERGE, Api, Json


def _contains(found: object, wanted: object) -> bool:
    """Ignores extra keys in `found`, since the API server adds defaults to what we write."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        return all(_contains(found.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(found, list):
        return len(found) == len(wanted) and all(map(_contains, found, wanted))
    return found == wanted


class Secret:
    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api = api
        self._path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
        self._version = ""

    async def read(self) -> dict[str, bytes]:
        found = await self._api.call("GET", self._path)
        self._version = found["metadata"]["resourceVersion"]
        return {key: base64.b64decode(text) for key, text in (found.get("data") or {}).items()}

    async def write(self, data: Mapping[str, bytes]) -> None:
        """Raises ConflictError if it has changed since it was read."""
        encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
        patch = {"metadata": {"resourceVersion": self._version}, "data": encoded}
        await self._api.call("PATCH", self._path, patch, content_type=MERGE, fenced=False)


class Configuration:
    """`kind` is mutating or validating."""

    def __init__(self, api: Api, kind: str, name: str) -> None:
        self._api = api
        self._path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{name}"
        self._version = ""
        self.webhooks: list[Json] = []

    async def read(self) -> None:
        found = await self._api.call("GET", self._path)
        self._version = found["metadata"]["resourceVersion"]
        self.webhooks = found.get("webhooks") or []

    @property
    def authorities(self) -> bytes:
        bundles = (each["clientConfig"].get("caBundle", "") for each in self.webhooks)
        return base64.b64decode(next(bundles, ""))

    def concerns(self, scheduler: str) -> bool:
        """Whether its rules select this scheduler's pods, and so are not another instance's."""
        conditions = (c for each in self.webhooks for c in each.get("matchConditions", ()))
        return any(json.dumps(scheduler) in each["expression"] for each in conditions)

    async def clear(self) -> None:
        await self.write([], b"")

    async def write(self, webhooks: list[Json], authorities: bytes) -> None:
        """Writes only if something differs. Raises ConflictError if it changed since the read."""
        trust = {"caBundle": base64.b64encode(authorities).decode()}
        wanted = [{**each, "clientConfig": each["clientConfig"] | trust} for each in webhooks]
        if not _contains(self.webhooks, wanted):
            patch = {"metadata": {"resourceVersion": self._version}, "webhooks": wanted}
            await self._api.call("PATCH", self._path, patch, content_type=MERGE, fenced=False)
