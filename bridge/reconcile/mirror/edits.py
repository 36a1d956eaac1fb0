"""Searches a cluster for the changes that it does not announce, within a share of its time."""

import asyncio
import math
import time
from collections.abc import Callable, Collection

import structlog

from bridge.model.backoff import backoff
from bridge.model.errors import BackendError, NotSentError
from bridge.model.native_job import NativeJobs
from bridge.reconcile.mirror.budget import Budget

log = structlog.get_logger()

_GAP_SECONDS = 2  # at least, from one search to the next
_READ_GAPS = 4  # likewise, where a rate limit applies
_RETRY_SECONDS = 5, 60  # the least and the most
_PROMPT_SECONDS = 8  # to find an edit, which then takes up to 2 more to show


class EditSearch:
    def __init__(self, source: NativeJobs, budget: Budget) -> None:
        self._source, self._budget = source, budget
        self._list_seconds: float | None = None  # of the last search that got a list
        self._failures = 0
        self._began: float | None = None  # of the search that is under way

    @property
    def is_slow(self) -> bool:
        """Could an edit take too long to be found?"""
        took = max(self._list_seconds or 0, time.monotonic() - (self._began or math.inf))
        return self._failures > 0 or self._period(took) + took > _PROMPT_SECONDS

    def _period(self, cost: float) -> float:
        least = backoff(self._failures, *_RETRY_SECONDS) if self._failures else _GAP_SECONDS
        return max(least, _READ_GAPS * self._source.read_gap, cost / self._budget.list_share)

    async def run(self, report: Callable[[Collection[int]], None]) -> None:
        while True:
            await self._budget.give_way()
            self._began = began = time.monotonic()
            cost, self._began = await self._search(report), None
            await asyncio.sleep(began + self._period(cost) - time.monotonic())

    async def _search(self, report: Callable[[Collection[int]], None]) -> float:
        """Returns the seconds that the cluster has spent on a list."""
        began = time.monotonic()
        try:
            edited = await self._source.find_edits()
        except BackendError as error:
            if not (self._failures or isinstance(error, NotSentError)):
                log.warning("the mirror cannot list the jobs", error=str(error))
            self._failures += 1
            # One that hangs is probably an outage. If more do, the list may have grown too long.
            usual = self._list_seconds if self._failures == 1 else None
            return time.monotonic() - began if usual is None else usual
        self._failures = 0
        if edited is None:
            return 0
        self._list_seconds = time.monotonic() - began
        report(edited)
        return self._list_seconds
