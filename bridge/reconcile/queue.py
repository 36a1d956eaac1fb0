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

_TURN_OF_THOSE_BEHIND = 8
_BACKED_UP = 50
_DISTANT_SECONDS = 60

# Takes a key, and returns the seconds after which to take it again, if at all.
Reconcile = Callable[[str], Awaitable[float | None]]


class WorkQueue:
    def __init__(self, name: str, reconcile: Reconcile) -> None:
        self._name = name
        self._reconcile = reconcile
        self._ready: OrderedDict[str, None] = OrderedDict()
        self._behind: OrderedDict[str, None] = OrderedDict()
        self._present = asyncio.Semaphore(0)  # counts the keys in both
        self._taken = 0
        self._wanted: set[str] = set()
        self._busy: set[str] = set()
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}
        self._failures: Counter[str] = Counter()
        self._closed = False
        self._idle = asyncio.Event()
        self._idle.set()
        self._errors = metrics.RECONCILE_ERRORS.labels(name)

    @property
    def is_idle(self) -> bool:
        return not self._wanted and not self._busy

    @property
    def is_backed_up(self) -> bool:
        return len(self._ready) > _BACKED_UP and not self._closed

    def add(self, key: str, *, behind: bool = False) -> None:
        """`behind` is for a pass over thousands, which must not hold up what has just happened."""
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._put(key, self._behind if behind else self._ready)
        elif key in self._behind and not behind:
            self._ready[key] = self._behind.pop(key)

    def catch_up(self, key: str) -> None:
        """The key's worker is about to look afresh, so what has happened so far needs no turn."""
        self._wanted.discard(key)

    def _put(self, key: str, line: OrderedDict[str, None]) -> None:
        line[key] = None
        self._present.release()

    async def _take(self) -> str:
        await self._present.acquire()
        self._taken += 1
        overtakes = self._ready and (self._taken % _TURN_OF_THOSE_BEHIND or not self._behind)
        return (self._ready if overtakes else self._behind).popitem(last=False)[0]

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
        """The pass will ask again if it needs to. A deleted pod's timer could stay for days."""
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
        finally:  # or a distant one would keep all that this term knew in memory
            for _, timer in self._timers.values():
                timer.cancel()

    async def close(self) -> None:
        """Take no more keys, and wait for those in hand."""
        self._closed = True
        await self._idle.wait()

    async def _work(self) -> None:
        while True:
            key = await self._take()
            if self._closed:
                return
            self._wanted.discard(key)
            self._busy.add(key)
            self._idle.clear()
            self._drop_distant_timer(key)
            with structlog.contextvars.bound_contextvars(**{self._name: key}):
                delay = await self._handle(key)
            self._busy.discard(key)
            if not self._busy:
                self._idle.set()
            if key in self._wanted:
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
        self._wanted.discard(key)  # what a failed pass stirred up must not cut its back-off short
        self._failures[key] += 1
        return jittered(backoff(self._failures[key], 0.1, 15))
