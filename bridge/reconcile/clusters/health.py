"""Which clusters new pods should pass by, since they are down or do not answer."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping

from bridge.model.backend import Backend
from bridge.model.pod import Waiting
from bridge.model.reasons.waiting import BackendUnavailable
from bridge.model.wording import speaking

_SILENT_SECONDS = 5
_FIRST_CONTACT_SECONDS = 3
_TICK_SECONDS = 0.5


def _why_down(backend: Backend) -> Waiting:
    with speaking(backend.wording):
        cause = backend.outage or f"no answer for over {_SILENT_SECONDS} s"
        return Waiting.of(BackendUnavailable(cause))


class Health:
    def __init__(self, backends: Mapping[str, Backend]) -> None:
        self._backends = backends
        self.down: dict[str, Waiting] = {}  # why, by cluster
        self.on_change: Callable[[], None] = lambda: None
        for backend in backends.values():
            backend.on_cluster(self._check)

    async def wait_for_first_contact(self) -> None:
        """Only for a moment, so that the order of preference holds for the first pods."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_CONTACT_SECONDS):
                for backend in self._backends.values():
                    await backend.wait_for_first_contact()
        self._check()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._check()

    def _check(self) -> None:
        # Against the latest answer of any, since a stall of this process makes them all seem slow.
        times = (each.answered_at for each in self._backends.values() if not each.outage)
        since = min(max(times, default=0), time.monotonic()) - _SILENT_SECONDS
        earlier, self.down = (
            self.down,
            {
                name: _why_down(backend)
                for name, backend in self._backends.items()
                if backend.outage or backend.answered_at < since
            },
        )
        if earlier.keys() != self.down.keys():
            self.on_change()
