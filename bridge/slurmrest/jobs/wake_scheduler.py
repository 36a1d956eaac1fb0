"""Asks slurmctld for a scheduling pass, which the end of an external job does not.

Any update asks for one, even an update that changes nothing. It goes to a job of ours. With no such
job it goes to a node, which is the second choice since it also fires `strigger --reconfig`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from bridge.model.backoff import backoff
from bridge.model.errors import BackendError, UnreadableError
from bridge.model.job import Phase
from bridge.observe import metrics
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import SlurmRefusedError
from bridge.slurmrest.nodes.slurm_nodes import SlurmNodes
from bridge.slurmrest.tracking.tracker import Tracker

log = structlog.get_logger()

_GAP = 1  # seconds. slurmctld looks for such requests no more often
_TRIES = 4  # by then the backfill scheduler is about to run


class SchedulerWaker:
    def __init__(
        self,
        slurm: Connection,
        tracker: Tracker,
        nodes: SlurmNodes,
        refresh: Callable[[], Awaitable[None]],
    ) -> None:
        self._slurm = slurm
        self._tracker = tracker
        self._nodes = nodes
        self._refresh = refresh
        self._wanted = asyncio.Event()

    def wake(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        failures = 0
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            try:
                if not self._jobs_wait:
                    await self._refresh()
                if self._jobs_wait:
                    await self._update()
                failures = 0
            except BackendError as error:
                log.warning("cannot ask Slurm for a scheduling pass", error=str(error))
                if failures := (failures + 1) % _TRIES:
                    self._wanted.set()
            await asyncio.sleep(backoff(failures + 1, _GAP, 8))

    @property
    def _jobs_wait(self) -> bool:
        return not self._tracker.queue_is_empty or self._tracker.cache.phases[Phase.PENDING] > 0

    async def _update(self) -> None:
        if not await self._update_a_job():
            machines = self._nodes.inventory.machines if self._nodes.inventory else {}
            if (name := min(machines, key=lambda n: not machines[n].ours, default=None)) is None:
                return
            await self._slurm.call("POST", "node/", wire.Updated, item=name, body={})
        metrics.SCHEDULER_WAKES.inc()

    async def _update_a_job(self) -> bool:
        # An update of a pending job would reset its reason.
        running = (job for job in self._tracker.all if job.phase is Phase.RUNNING)
        if (job := max(running, key=lambda job: job.read_at, default=None)) is None:
            return False
        if time.monotonic() - job.read_at > _GAP:  # after a loss of state, its id may be another's
            try:
                current = await self._tracker.read(job.id)
            except UnreadableError:
                return False
            if current is None or current.phase is not Phase.RUNNING:
                return False
        try:
            await self._slurm.call("POST", "job/", wire.Updated, item=job.id, body={})
        except SlurmRefusedError:  # it has just ended, or a job_submit plugin bars updates
            return False
        return True
