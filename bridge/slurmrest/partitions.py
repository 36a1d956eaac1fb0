"""The names of Slurm's partitions, for a caller who cannot wait long."""

import asyncio
import time

from bridge.model.errors import SlurmError
from bridge.slurmrest import wire
from bridge.slurmrest.connection import Connection

_LIMIT = 1.5
_FRESH, _RETRY = 1, 10


class Partitions:
    def __init__(self, slurm: Connection) -> None:
        self._slurm = slurm
        self._lock = asyncio.Lock()
        self._names: frozenset[str] | None = None
        self._good_until = 0.0

    async def __call__(self) -> frozenset[str] | None:
        """None if Slurm does not answer."""
        async with self._lock:
            if time.monotonic() >= self._good_until:
                try:
                    async with asyncio.timeout(_LIMIT):
                        if not self._slurm.can.release:  # a standby has not asked yet
                            await self._slurm.discover()
                        reply = await self._slurm.call("GET", "partitions/", wire.Partitions)
                    self._names = frozenset(each.name for each in reply.partitions)
                except (SlurmError, TimeoutError):
                    self._names = None
                self._good_until = time.monotonic() + (_FRESH if self._names else _RETRY)
            return self._names
