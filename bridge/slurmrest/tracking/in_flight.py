"""The requests for jobs that have been sent, and whose jobs have not been read yet.

A list can show such a job first, and it must not then be taken for a native job.
"""

import asyncio
import contextlib
from collections.abc import Collection, Iterator

_REPLY_SECONDS, _READ_SECONDS = 0.5, 2

Pending = asyncio.Future[None]


async def _await_all(futures: Collection[Pending], seconds: float) -> bool:
    return not (futures and (await asyncio.wait([*futures], timeout=seconds))[1])


class InFlightRequests:
    def __init__(self) -> None:
        self._unanswered: set[Pending] = set()
        self._unread: dict[str, Pending] = {}

    def __contains__(self, job_id: int | str) -> bool:
        return str(job_id) in self._unread

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """Around the request for a job."""
        self._unanswered.add(done := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._unanswered.remove(done)
            done.set_result(None)

    @contextlib.contextmanager
    def reading(self, job_id: int) -> Iterator[None]:
        """From the reply, until the job's first read."""
        done = self._unread[str(job_id)] = asyncio.get_running_loop().create_future()
        try:
            yield
        finally:
            self._unread.pop(str(job_id), None)
            done.set_result(None)

    async def await_ids(self) -> bool:
        return await _await_all(self._unanswered, _REPLY_SECONDS)

    async def await_reads(self) -> bool:
        """Returns whether each job that had been asked for has now been read."""
        answered = await self.await_ids()
        return await _await_all(self._unread.values(), _READ_SECONDS) and answered
