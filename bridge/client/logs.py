"""Prints the logs of pods."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bridge.client.access import Access
from bridge.client.deleted_lookup import no_logs
from bridge.client.job_ids import NoSuchPodError
from bridge.client.log_sources import log_sources
from bridge.client.native_logs import NativeLogs, parse_native_id
from bridge.k8s import decode
from bridge.k8s.api import Json, NotFoundError
from bridge.model.errors import BridgeError, ConfigError, InputError
from bridge.model.text import counted, natural, quoted

_POLL_SECONDS = 0.5
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


@dataclass(frozen=True)
class Line:
    pod: str  # this and the next are empty for a native job
    container: str
    text: bytes  # with its newline, if it has one
    prefixed: bool  # it is to be shown with its pod's name


@dataclass(frozen=True, kw_only=True)
class Logs:
    access: Access
    container: str | None
    follow: bool
    tail: int | None
    on_line: Callable[[Line], None]
    on_note: Callable[[str], None]

    def _container(self, raw: Json) -> str:
        """The one that kubectl would choose."""
        spec = raw["spec"]
        names = [each["name"] for each in (*spec["containers"], *spec.get("initContainers", ()))]
        default = raw["metadata"].get("annotations", {}).get(_DEFAULT_CONTAINER)
        if self.container and self.container not in names:
            raise BridgeError(
                f"it has no container {quoted(self.container)}, only {', '.join(names)}"
            )
        return self.container or str(default if default in names else names[0])

    @staticmethod
    def _why_no_log(raw: Json, container: str) -> str | None:
        pod, status = decode.pod(raw), raw.get("status", {})
        if pod.node is None:
            return pod.waiting.message if pod.waiting else "It has no node yet."
        states = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
        found: Json = next((each for each in states if each["name"] == container), {})
        waiting = found.get("state", {"waiting": {}}).get("waiting")
        if waiting is None or found.get("lastState"):
            return None
        return f"Its container has not started ({waiting.get('reason', 'no status from kubelet')})."

    async def _await_start(self, path: str, raw: Json, container: str) -> None:
        last_note, uid = None, raw["metadata"]["uid"]
        while why := self._why_no_log(raw, container):
            if not self.follow or decode.pod(raw).done:
                raise BridgeError(f"it has no log. {why}")
            if why != last_note:
                self.on_note(f"Waiting for {raw['metadata']['name']}. {(last_note := why)}")
            await asyncio.sleep(_POLL_SECONDS)
            if (raw := await self.access.api.call("GET", path))["metadata"]["uid"] != uid:
                raise NotFoundError("it was deleted before it started")

    async def _show(self, raw: Json, *, prefixed: bool, may_vanish: bool) -> str | None:
        """Returns what went wrong, if anything."""
        name = raw["metadata"]["name"]
        path = self.access.path(f"pods/{name}", raw["metadata"]["namespace"])
        try:
            query = {"container": (container := self._container(raw))}
            await self._await_start(path, raw, container)
            query |= {"follow": "true"} if self.follow else {}
            query |= {"tailLines": str(self.tail)} if self.tail is not None else {}
            async with self.access.api.lines(f"{path}/log", query, None, "*/*") as lines:
                async for text in lines:
                    self.on_line(Line(name, container, text, prefixed))
        except BridgeError as error:
            if may_vanish and isinstance(error, NotFoundError):
                self.on_note(f"The pod {name} has been deleted.")
                return None
            return f"Pod {name}: {error}"
        return None

    def _with_logs(self, pods: Sequence[Json]) -> Sequence[Json]:
        """A pool's pods are unrelated, so it is no error if only some of them have such a log."""

        def has_log(raw: Json) -> bool:
            try:
                why = self._why_no_log(raw, self._container(raw))
            except BridgeError:
                return False
            return why is None or (self.follow and not decode.pod(raw).done)

        if (found := [*filter(has_log, pods)]) and len(found) < len(pods):
            which = f" of {quoted(self.container)}" if self.container else ""
            self.on_note(f"Left out {counted(len(pods) - len(found), 'pod')} with no log{which}.")
        return found or pods

    async def _show_native(self, text: str, why_no_pod: BridgeError) -> bool:
        """Returns whether the text names a native job. One needs no kubeconfig to read that."""
        if self.container or (wanted := parse_native_id(text)) is None:
            return False
        is_unclear = isinstance(why_no_pod, InputError) and not isinstance(why_no_pod, ConfigError)
        if is_unclear and wanted.task is None:
            return False
        return await NativeLogs(
            access=self.access,
            wanted=wanted,
            follow=self.follow,
            tail=self.tail,
            on_line=lambda line: self.on_line(Line("", "", line, prefixed=False)),
            on_note=self.on_note,
        ).show()

    async def show(self, text: str) -> None:
        """One pod's failure stops no other."""
        try:
            sources = await log_sources(self.access, text, self.on_note)
        except BridgeError as error:
            if await self._show_native(text, error):
                return
            if isinstance(error, NoSuchPodError):
                raise await no_logs(self.access, text, error) from None
            raise
        pods = self._with_logs(sources.pods) if sources.come_and_go else sources.pods
        pods = sorted(pods, key=lambda raw: natural(raw["metadata"]["name"]))
        prefixed = len(pods) > 1 or sources.come_and_go
        show = functools.partial(self._show, prefixed=prefixed, may_vanish=sources.come_and_go)
        if self.follow:
            failures = await asyncio.gather(*map(show, pods))
        else:
            failures = [await show(raw) for raw in pods]
        if any(failures):
            raise BridgeError("\n".join(filter(None, failures)))
