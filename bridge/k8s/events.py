"""Events on pods and nodes: sent in the background, once each, and within a budget.

As in client-go's spam filter, an object has a token bucket. Here it has one for each reason, so a
flood of warnings cannot crowd out its Scheduled event or its eviction. Of the events that find the
bucket empty, the latest is kept, and is sent with the next token.
"""

import asyncio
import copy
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import structlog

from bridge.k8s.api import Api, Json, KubeError, RejectedError
from bridge.model.backoff import backoff
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.text import timestamp
from bridge.model.wording import worded

log = structlog.get_logger()

# Both say why a pod waits, so each supersedes the other.
WAITING, FAILED_SCHEDULING = "Waiting", "FailedScheduling"

_BACKLOG = 50_000
_BURST = 25
_REFILL_SECONDS = 60
_REMEMBERED = 2 * _BURST
_PRUNE_SECONDS = 30
_TRIES = 3
_MAX_WAIT_SECONDS = 30


@dataclass(frozen=True, slots=True)
class _Event:
    namespace: str | None  # None for a node
    name: str
    uid: str
    reason: str
    message: str
    warning: bool
    at: int  # Unix time, in nanoseconds
    annotations: Mapping[str, str] | None = None

    @property
    def digest(self) -> int:
        return hash((self.reason, self.message))

    def body(self, source: str) -> Json:
        subject = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid}
        if self.namespace:
            subject |= {"kind": "Pod", "namespace": self.namespace}
        # The time in the name keeps the events of one second in order.
        name = f"{self.name[:200].rstrip('.-')}.{self.at:x}{secrets.token_hex(2)}"
        at = timestamp(self.at / 1e9)
        return {
            "metadata": {"name": name, "annotations": self.annotations},
            "involvedObject": subject,
            "type": "Warning" if self.warning else "Normal",
            "reason": self.reason,
            "message": self.message[:1024],
            "source": {"component": source},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        }


@dataclass(slots=True)
class _Bucket:
    full_at: float = float("-inf")  # when it has all of its tokens again
    sent: tuple[int, ...] = ()  # digests, the oldest first
    deferred: _Event | None = None
    timer: asyncio.TimerHandle | None = None


def _key(uid: str, reason: str) -> tuple[str, str]:
    return uid, WAITING if reason == FAILED_SCHEDULING else reason


class Events:
    def __init__(self, api: Api, source: str) -> None:
        self._api = api
        self._source = source
        self._prefix = ""
        self._backlog: asyncio.Queue[tuple[_Bucket, _Event]] = asyncio.Queue(_BACKLOG)
        self._buckets: dict[tuple[str, str], _Bucket] = {}
        # True while more urgent writes are queued.
        self.should_wait: Callable[[], bool] = lambda: False
        self.exists: Callable[[str], bool] = lambda _: True  # by UID, to prune the buckets

    def of_cluster(self, name: str) -> "Events":
        """Shares this backlog and these budgets, and begins each message with the name."""
        events = copy.copy(self)
        events._prefix = f"{name}: "
        return events

    def emit(
        self,
        about: Pod | Node,
        reason: str,
        message: str,
        *,
        warning: bool,
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        key, message = _key(about.uid, reason), self._prefix + worded(message)
        if reason == "Scheduled" and (waiting := self._buckets.pop((about.uid, WAITING), None)):
            waiting.deferred = None
        bucket = self._buckets.setdefault(key, _Bucket())
        namespace = about.namespace if isinstance(about, Pod) else None
        event = _Event(
            namespace, about.name, about.uid, reason, message, warning, time.time_ns(), annotations
        )
        if event.digest in bucket.sent:
            if key[1] == WAITING:
                bucket.deferred = None  # the last one that was sent is true again
            return
        bucket.deferred = event
        if bucket.timer is None:
            self._enqueue(bucket)

    def repeat(self, about: Pod, reason: str, message: str, *, warning: bool) -> None:
        """Emit an event even if it has been sent before, unless one like it has only just been."""
        if bucket := self._buckets.get(_key(about.uid, reason)):
            if bucket.full_at > time.monotonic() - _REFILL_SECONDS:
                return
            bucket.sent = ()
        self.emit(about, reason, message, warning=warning)

    def _enqueue(self, bucket: _Bucket) -> None:
        now, event, bucket.timer = time.monotonic(), bucket.deferred, None
        if event is None:
            return
        delay = bucket.full_at - now - (_BURST - 1) * _REFILL_SECONDS
        if delay > 0:
            bucket.timer = asyncio.get_running_loop().call_later(delay, self._enqueue, bucket)
            return
        bucket.deferred = None
        if not self._backlog.full():
            # A reason for waiting is sent again if it returns. Other events are sent once.
            earlier = () if event.reason in (WAITING, FAILED_SCHEDULING) else bucket.sent
            bucket.sent = (*earlier, event.digest)[-_REMEMBERED:]
            bucket.full_at = max(bucket.full_at, now) + _REFILL_SECONDS
            self._backlog.put_nowait((bucket, event))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._prune_forever())
            while True:
                bucket, event = await self._backlog.get()
                while self.should_wait() and time.time() - event.at / 1e9 < _MAX_WAIT_SECONDS:  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                await self._send(bucket, event)
                self._backlog.task_done()

    async def flush(self) -> None:
        await self._backlog.join()

    async def _prune_forever(self) -> None:
        while True:
            await asyncio.sleep(_PRUNE_SECONDS)
            for key in [key for key in self._buckets if not self.exists(key[0])]:
                del self._buckets[key]

    async def _send(self, bucket: _Bucket, event: _Event) -> None:
        path = f"/api/v1/namespaces/{event.namespace or 'default'}/events"
        body = event.body(self._source)
        for attempt in range(1, _TRIES + 1):
            try:
                await self._api.call("POST", path, body)
            except KubeError as error:
                if isinstance(error, RejectedError) and not self.exists(event.uid):
                    return  # its whole namespace is being deleted
                if isinstance(error, RejectedError) or attempt == _TRIES:
                    log.warning("dropped an event", reason=event.reason, error=str(error))
                    if not isinstance(error, RejectedError):  # so that it can be sent again
                        bucket.sent = tuple(each for each in bucket.sent if each != event.digest)
                    return
                await asyncio.sleep(backoff(attempt, 1, 5))
            else:
                return
