"""Spaces out the mirror's calls, which give way to pods."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

_RECHECK_SECONDS = 0.1
_MAX_REST = 1.0


@dataclass(frozen=True)
class Budget:
    rate: float  # calls a second
    list_share: float  # of the time, in which a cluster may be listing its jobs for us
    pods_wait: Callable[[], bool]

    async def rest(self, took: float, gap: float = 0) -> None:
        """After a call. A server that has become slow gets at least as long to itself."""
        await asyncio.sleep(max(1 / self.rate - took, gap - took, min(took, _MAX_REST)))

    async def give_way(self) -> None:
        while self.pods_wait():  # noqa: ASYNC110
            await asyncio.sleep(_RECHECK_SECONDS)
