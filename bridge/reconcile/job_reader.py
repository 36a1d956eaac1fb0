"""Reads jobs directly. The many pods of a pool that need the same job read share one call."""

import asyncio
from dataclasses import dataclass, field

from bridge.model.backend import Backend
from bridge.model.errors import BackendError, OutcomeUnknownError
from bridge.model.job import Job


@dataclass
class _Read:
    done: asyncio.Event = field(default_factory=asyncio.Event)
    result: Job | BackendError | None = field(
        default_factory=lambda: OutcomeUnknownError("the read was cut short")
    )


class JobReader:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._reads: dict[int, _Read] = {}

    async def read(self, job_id: int) -> Job | None:
        if read := self._reads.get(job_id):
            await read.done.wait()
        else:
            read = self._reads[job_id] = _Read()
            try:
                read.result = await self._backend.read_job(job_id)
            except BackendError as error:
                read.result = error
            finally:
                del self._reads[job_id]
                read.done.set()
        if isinstance(read.result, BackendError):
            raise read.result
        return read.result
