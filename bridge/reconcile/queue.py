"""A keyed work queue: a key is handled by one worker at a time, and many keys at once."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable

import structlog

from bridge.k8s.api import ConflictError, NotFoundError
from bridge.model.backoff import backoff, jittered
from bridge.model.errors import BridgeError
from bridge.observe import metrics

log = structlog.get_logger()

_LOW_PRIORITY_EVERY = 8
_BACKED_UP = 50
_DISTANT_SECONDS = 60

# Takes a key, and returns the seconds after which to take it again, if at all.
Reconcile = Callable[[str], Awaitable[float | None]]


class WorkQueue:
    def __init__(self, name: str, reconcile: Reconcile) -> None:
        self._name = name
        self._reconcile = reconcile
        self._ready: OrderedDict[str, None] = OrderedDict()
        self._low_priority: OrderedDict[str, None] = OrderedDict()
        self._available = asyncio.Semaphore(0)  # counts the keys in both queues
        self._taken = 0
        self._dirty: set[str] = set()
        self._processing: set[str] = set()
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}
        self._failures: Counter[str] = Counter()
        self._closed = False
        self._idle = asyncio.Event()
        self._idle.set()
        self._errors = metrics.RECONCILE_ERRORS.labels(name)

    @property
    def is_idle(self) -> bool:
        return not self._dirty and not self._processing

    @property
    def is_backed_up(self) -> bool:
        return len(self._ready) > _BACKED_UP and not self._closed

    def add(self, key: str, *, low_priority: bool = False) -> None:
        """Use `low_priority` to add thousands of keys without delaying recent changes."""
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._processing:
                self._put(key, self._low_priority if low_priority else self._ready)
        elif key in self._low_priority and not low_priority:
            self._ready[key] = self._low_priority.pop(key)

    def clear_dirty(self, key: str) -> None:
        """Call this when the key's worker takes a new snapshot, which covers the earlier adds."""
        self._dirty.discard(key)

    def _put(self, key: str, queue: OrderedDict[str, None]) -> None:
        queue[key] = None
        self._available.release()

    async def _take(self) -> str:
        await self._available.acquire()
        self._taken += 1
        from_ready = self._ready and (self._taken % _LOW_PRIORITY_EVERY or not self._low_priority)
        return (self._ready if from_ready else self._low_priority).popitem(last=False)[0]

    def add_after(self, key: str, seconds: float) -> None:
        """A key has one timer, and the earliest wins."""
        loop = asyncio.get_running_loop()
        when = loop.time() + seconds
        if key in self._timers:
            earlier, timer = self._timers[key]
            if earlier <= when:
                return
            timer.cancel()
        self._timers[key] = when, loop.call_at(when, self._fire, key)

    def _drop_distant_timer(self, key: str) -> None:
        """Cancels a far-off timer, which for a deleted pod could stay for days.

        The reconcile sets a new one if it needs it.
        """
        when, timer = self._timers.get(key, (0, None))
        if timer and when > asyncio.get_running_loop().time() + _DISTANT_SECONDS:
            timer.cancel()
            del self._timers[key]

    def _fire(self, key: str) -> None:
        del self._timers[key]
        self.add(key)

    async def run(self, workers: int) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(workers):
                    tasks.create_task(self._work())
        finally:  # a far-off timer would keep this leader term's caches in memory
            for _, timer in self._timers.values():
                timer.cancel()

    async def close(self) -> None:
        """Stops taking keys, and waits for those that are being processed."""
        self._closed = True
        await self._idle.wait()

    async def _work(self) -> None:
        while True:
            key = await self._take()
            if self._closed:
                return
            self._dirty.discard(key)
            self._processing.add(key)
            self._idle.clear()
            self._drop_distant_timer(key)
            with structlog.contextvars.bound_contextvars(**{self._name: key}):
                delay = await self._handle(key)
            self._processing.discard(key)
            if not self._processing:
                self._idle.set()
            if key in self._dirty:
                self._put(key, self._ready)
            if delay is not None:
                self.add_after(key, delay)
            await asyncio.sleep(0)  # a long run of keys with no I/O must not starve the loop

    async def _handle(self, key: str) -> float | None:
        try:
            delay = await self._reconcile(key)
        except (ConflictError, NotFoundError) as error:
            log.debug("the cache was behind", error=str(error))
        except BridgeError as error:
            self._errors.inc()
            log.warning("will retry", error=str(error))
        except Exception:  # one bad key must not stop the others
            self._errors.inc()
            log.exception("unexpected error; will retry")
        else:
            del self._failures[key]
            return delay
        # Changes made by the failed reconcile must not shorten its back-off.
        self._dirty.discard(key)
        self._failures[key] += 1
        return jittered(backoff(self._failures[key], 0.1, 15))
