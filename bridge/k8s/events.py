"""Events on pods and nodes: sent in the background, and not repeated."""

import asyncio
import secrets
import time
from collections import OrderedDict

import structlog

from bridge.k8s.api import Api, Json, KubeError, RejectedError
from bridge.model.backoff import backoff
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.text import timestamp

log = structlog.get_logger()

_BACKLOG = 10_000
_REMEMBERED = 50_000
_TRIES = 3


class Events:
    def __init__(self, api: Api, source: str) -> None:
        self._api = api
        self._source = source
        self._backlog: asyncio.Queue[tuple[int, Json]] = asyncio.Queue(_BACKLOG)
        self._sent: OrderedDict[int, None] = OrderedDict()

    def emit(self, about: Pod | Node, reason: str, message: str, *, warning: bool) -> None:
        key = hash((about.uid, reason, message))
        if key in self._sent or self._backlog.full():
            return
        self._sent[key] = None
        if len(self._sent) > _REMEMBERED:
            self._sent.popitem(last=False)
        now = timestamp(time.time())
        subject = {"apiVersion": "v1", "kind": "Node", "name": about.name, "uid": about.uid}
        if isinstance(about, Pod):
            subject |= {"kind": "Pod", "namespace": about.namespace}
        # The time in the name keeps the events of one second in order.
        name = f"{about.name[:200].rstrip('.-')}.{time.time_ns():x}{secrets.token_hex(2)}"
        event = {
            "metadata": {"name": name},
            "involvedObject": subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": self._source},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._backlog.put_nowait((key, event))

    async def run(self) -> None:
        while True:
            await self._send(*await self._backlog.get())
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
