"""Events on pods and nodes: sent in the background, and not repeated."""

import asyncio
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from bridge.k8s.api import Api, Json, KubeError, RejectedError
from bridge.model.backoff import backoff
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.text import timestamp

log = structlog.get_logger()

_BACKLOG = _REMEMBERED = 50_000
_TRIES = 3
_YIELD_SECONDS = 30


@dataclass(frozen=True, slots=True)
class _Event:
    namespace: str | None  # None for a node
    name: str
    uid: str
    reason: str
    message: str
    warning: bool
    at: int  # Unix time, in nanoseconds

    def body(self, source: str) -> Json:
        subject = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid}
        if self.namespace:
            subject |= {"kind": "Pod", "namespace": self.namespace}
        # The time in the name keeps the events of one second in order.
        name = f"{self.name[:200].rstrip('.-')}.{self.at:x}{secrets.token_hex(2)}"
        at = timestamp(self.at / 1e9)
        return {
            "metadata": {"name": name},
            "involvedObject": subject,
            "type": "Warning" if self.warning else "Normal",
            "reason": self.reason,
            "message": self.message[:1024],
            "source": {"component": source},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        }


class Events:
    def __init__(self, api: Api, source: str) -> None:
        self._api = api
        self._source = source
        self._backlog: asyncio.Queue[tuple[int, _Event]] = asyncio.Queue(_BACKLOG)
        self._sent: OrderedDict[int, None] = OrderedDict()
        self.must_yield: Callable[[], bool] = lambda: False  # to more pressing writes, for a while

    def emit(self, about: Pod | Node, reason: str, message: str, *, warning: bool) -> None:
        key = hash((about.uid, reason, message))
        if key in self._sent or self._backlog.full():
            return
        self._sent[key] = None
        if len(self._sent) > _REMEMBERED:
            self._sent.popitem(last=False)
        namespace = about.namespace if isinstance(about, Pod) else None
        event = _Event(namespace, about.name, about.uid, reason, message, warning, time.time_ns())
        self._backlog.put_nowait((key, event))

    async def run(self) -> None:
        while True:
            key, event = await self._backlog.get()
            while self.must_yield() and time.time() - event.at / 1e9 < _YIELD_SECONDS:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            await self._send(key, event.body(self._source))
            self._backlog.task_done()

    async def flush(self) -> None:
        await self._backlog.join()

    async def _send(self, key: int, event: Json) -> None:
        path = f"/api/v1/namespaces/{event['involvedObject'].get('namespace', 'default')}/events"
        for attempt in range(1, _TRIES + 1):
            try:
                await self._api.call("POST", path, event)
            except KubeError as error:
                if isinstance(error, RejectedError) or attempt == _TRIES:
                    log.warning("dropped an event", reason=event["reason"], error=str(error))
                    if not isinstance(error, RejectedError):
                        self._sent.pop(key, None)  # so that it can be said again
                    return
                await asyncio.sleep(backoff(attempt, 1, 5))
            else:
                return
