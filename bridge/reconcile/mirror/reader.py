"""Keeps one cluster's native jobs, by reading one at a time within the budget.

A job whose change was announced comes first, then one that has never been read. What is left is
shared by retries, the edits of shown jobs, those of the others, and what `refresh` asks for.
"""

import asyncio
import functools
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable

import structlog
from cachetools import LRUCache

from bridge.model.backoff import backoff
from bridge.model.errors import BackendError, NotSentError, UnreadableError
from bridge.model.native_job import NativeJob, NativeJobs
from bridge.reconcile.mirror.budget import Budget
from bridge.reconcile.mirror.edits import EditSearch
from bridge.reconcile.mirror.refresh import Refresh
from bridge.reconcile.mirror.timers import Timers

log = structlog.get_logger()

_IDLE_SECONDS = 0.5
_ARRAY_FACTOR = 20  # an array is read for an edit no sooner than so many times a read's duration
_ARRAYS = 1000
_RETRY_SECONDS, _UNREADABLE_SECONDS = 5, 60


class Reader:
    def __init__(self, source: NativeJobs, budget: Budget, ended_seconds: float) -> None:
        self.jobs: dict[int, NativeJob] = {}
        self.on_job: Callable[[int], None] = lambda _: None  # it has come, changed or gone
        self.is_shown: Callable[[int], bool] = lambda _: False
        self._source, self._budget, self._ended_seconds = source, budget, ended_seconds
        self._changed = OrderedDict[int, None]()
        self._unread = OrderedDict[int, None]()
        self._edited = {is_shown: OrderedDict[int, None]() for is_shown in (True, False)}
        self._arrays_due_at = LRUCache[int, float](_ARRAYS)
        self._inherited: set[int] = set()  # they have an object, and have not been read yet
        self._retries, self._expiry = Timers(), Timers()
        self._search = EditSearch(source, budget)
        self.refresh = Refresh(self.jobs, lambda job_id: self.is_shown(job_id))  # noqa: PLW0108
        edits = (functools.partial(self._next_edited, each) for each in self._edited.values())
        self._turns = deque[Callable[[], int | None]](
            (*edits, self._next_likely, self._retries.pop)
        )
        self._failures = 0

    def inherit(self, ids: Iterable[int]) -> None:
        """Objects from an earlier process stay as they are until their jobs have been read."""
        self._inherited.update(ids)
        self._unread |= dict.fromkeys(sorted(self._inherited))

    def is_unknown(self, job_id: int) -> bool:
        return job_id in self._inherited

    async def run(self) -> None:
        changes = self._source.changes()
        self._unread |= dict.fromkeys(await anext(changes))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._read_forever())
            if not self._source.reports_every_change:
                tasks.create_task(self._search_forever())
            async for ids in changes:
                self._changed |= dict.fromkeys(ids)

    async def _search_forever(self) -> None:
        while self._unread:  # noqa: ASYNC110 - what it found would have to wait for these
            await asyncio.sleep(_IDLE_SECONDS)
        await self._search.run(self._on_edits)

    def _on_edits(self, ids: Collection[int]) -> None:
        for job_id in ids:
            self._edited[self.is_shown(job_id)][job_id] = None

    def _next_edited(self, queue: OrderedDict[int, None]) -> int | None:
        while queue:
            if not self._put_off(job_id := queue.popitem(last=False)[0]):
                return job_id
        return None

    def _next_likely(self) -> int | None:
        job_id = self.refresh.next() if self._search.is_slow else None
        return None if job_id is None or self._put_off(job_id) else job_id

    def _put_off(self, job_id: int) -> bool:
        """Leaves a job to the retries if its last read has failed, or was of a large array."""
        left = self._arrays_due_at.get(job_id, 0) - time.monotonic()
        if left > 0 and job_id not in self._retries:
            self._retries.set(job_id, left)
        return job_id in self._retries

    def _next(self) -> int | None:
        if queue := self._changed or self._unread:
            return queue.popitem(last=False)[0]
        for _ in range(len(self._turns)):
            self._turns.rotate()
            if (job_id := self._turns[0]()) is not None:
                return job_id
        return None

    async def _read_forever(self) -> None:
        while True:
            await self._budget.give_way()
            while (job_id := self._expiry.pop()) is not None:
                if (job := self.jobs.get(job_id)) and not job.live:
                    self._store(job_id, None)
            if (job_id := self._next()) is None:
                await asyncio.sleep(_IDLE_SECONDS)
                continue
            began = time.monotonic()
            await self._read(job_id)
            pause = backoff(self._failures, 0.1, _RETRY_SECONDS) if self._failures else 0
            await self._budget.rest(time.monotonic() - began, max(self._source.read_gap, pause))

    async def _read(self, job_id: int) -> None:
        began = time.monotonic()
        try:
            whole_id, job = await self._source.read(job_id)
        except UnreadableError:  # the fault is this job's, so the others need not wait
            self._retries.set(job_id, _UNREADABLE_SECONDS)
            return
        except BackendError as error:  # its object stays as it is
            if not (self._failures or isinstance(error, NotSentError)):
                log.info("the mirror cannot read a job", job=job_id, error=str(error))
            self._failures += 1
            self._retries.set(job_id, _RETRY_SECONDS)
            return
        self._failures, before = 0, self.jobs.get(whole_id)
        self._unread.pop(job_id, None)
        if job_id != whole_id and job_id in self._inherited:  # its id has gone to an array's task
            self._store(job_id, None)
        if job is None and before and not before.live:
            return  # its result stays for its time, though the cluster has forgotten it
        if job and not job.live:
            left = self._ended_seconds - max(0, time.time() - (job.end_time or time.time()))
            self._expiry.set(whole_id, left)
            job = job if left > 0 else None
        elif job:
            self.refresh.note_read(job, before)
            if job.tasks and job_id == whole_id:
                self._arrays_due_at[job_id] = began + _ARRAY_FACTOR * (time.monotonic() - began)
        self._store(whole_id, job)

    def _store(self, job_id: int, job: NativeJob | None) -> None:
        before, was_unknown = self.jobs.pop(job_id, None), job_id in self._inherited
        self._inherited.discard(job_id)
        if job:
            self.jobs[job_id] = job
        if job != before or was_unknown:
            self.on_job(job_id)
