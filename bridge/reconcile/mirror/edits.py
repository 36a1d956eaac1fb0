"""Searches a cluster for the changes that it does not announce, within a share of its time."""

import asyncio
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
        self.is_slow = False
        self._source, self._budget = source, budget

    async def run(self, report: Callable[[Collection[int]], None]) -> None:
        failures = 0
        while True:
            await self._budget.give_way()
            began, edited = time.monotonic(), None
            try:
                edited, failures = await self._source.find_edits(), 0
            except BackendError as error:
                if not (failures or isinstance(error, NotSentError)):
                    log.warning("the mirror cannot list the jobs", error=str(error))
                failures, self.is_slow = failures + 1, True
            took = time.monotonic() - began
            least = backoff(failures, *_RETRY_SECONDS) if failures else _GAP_SECONDS
            period = max(least, _READ_GAPS * self._source.read_gap, took / self._budget.list_share)
            if edited is not None:
                self.is_slow = period + took > _PROMPT_SECONDS
                report(edited)
            await asyncio.sleep(period - took)
