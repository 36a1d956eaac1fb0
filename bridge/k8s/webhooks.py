"""The webhook's Secret and its two configurations. The manifests create them empty."""

import base64
from collections.abc import Mapping

from bridge.k8s.api import MERGE, Api, Json


def _holds(found: object, wanted: object) -> bool:
    """The API server adds defaults to what we write."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        return all(_holds(found.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list) and isinstance(found, list):
        return len(found) == len(wanted) and all(map(_holds, found, wanted))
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
        await self._api.call("PATCH", self._path, patch, content_type=MERGE)


async def configure(api: Api, name: str, webhooks: Mapping[str, list[Json]]) -> None:
    """Write each list that differs."""
    for kind, wanted in webhooks.items():
        path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{name}"
        if not _holds((await api.call("GET", path)).get("webhooks"), wanted):
            await api.call("PATCH", path, {"webhooks": wanted}, content_type=MERGE)
