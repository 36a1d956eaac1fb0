"""Reads Slurm's partitions, which slurmrestd lists only after it has tried slurmdbd."""

import asyncio
import time
from collections.abc import Iterable

import httpx

from bridge.model.errors import BackendError, OutcomeUnknownError
from bridge.slurmrest.api import replies, wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.slurmdbd_guard import OverdueError

_LIMIT = 1.5
_FRESH, _RETRY = 1, 10


class PartitionCache:
    """The last list that came, even if it came too late for the reader who asked."""

    def __init__(self) -> None:
        self.listed: dict[str, wire.Partition] = {}
        self._empty: frozenset[str] = frozenset()

    async def refresh(self, slurm: Connection) -> bool:
        """Returns whether the list came in time."""

        async def read(response: httpx.Response) -> None:
            reply = await replies.whole(wire.Partitions)(response)
            slurm.slurmdbd.report(reply.errors[0].error if reply.errors else None)
            if not (reply.partitions or reply.skipped):
                raise OutcomeUnknownError("Slurm lists no partition that the token's user may see")
            unknown = {name: wire.Partition(name=name) for name in reply.skipped if name}
            kept = {
                name: each for name, each in self.listed.items() if reply.may_have_skipped(name)
            }
            self.listed = unknown | kept | {each.name: each for each in reply.partitions}

        try:
            await slurm.get("partitions/", read)
        except OverdueError:
            return False
        return True

    def names(self, nodes: Iterable[wire.Node], *, fresh: bool) -> frozenset[str]:
        """With no fresh list, the nodes tell which partitions have come and gone."""
        with_nodes = frozenset(name for node in nodes for name in node.partitions)
        if not fresh:
            return with_nodes | self._empty
        self._empty = frozenset(self.listed) - with_nodes
        return frozenset(self.listed)


class PartitionNames:
    """For a caller who cannot wait long."""

    def __init__(self, slurm: Connection) -> None:
        self._slurm = slurm
        self._lock = asyncio.Lock()
        self._names: frozenset[str] | None = None
        self._good_until = 0.0

    async def get(self) -> frozenset[str] | None:
        """None if Slurm does not give them all."""
        async with self._lock:
            if time.monotonic() >= self._good_until:
                try:
                    async with asyncio.timeout(_LIMIT):
                        if not self._slurm.can.release:  # a standby has not asked yet
                            await self._slurm.discover()
                        reply = await self._slurm.call("GET", "partitions/", wire.Partitions)
                    names = frozenset(each.name for each in reply.partitions)
                    self._names = None if reply.skipped else names
                except (BackendError, TimeoutError):
                    self._names = None
                self._good_until = time.monotonic() + (_FRESH if self._names else _RETRY)
            return self._names
