"""The process: its connections, its probes, the election, and a clean stop."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import AsyncIterator, Callable

import structlog

from bridge.config import Settings
from bridge.connections import connect
from bridge.k8s.api import Api
from bridge.k8s.lease import Lease
from bridge.observe import metrics, server
from bridge.scheduler import Scheduler, Troubles
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.nodes.partitions import Partitions

log = structlog.get_logger()


class Replica:
    """Runs a new Scheduler for each term as leader, and so trusts nothing from before."""

    def __init__(self, settings: Settings, api: Api, connection: Connection) -> None:
        self._parts = (settings, api, connection)
        self._scheduler: Scheduler | None = None
        self.webhook_trouble: Callable[[], str | None] = lambda: None
        self._lease = None
        if settings.leader_election:
            self._lease = Lease(api, settings.lease_namespace, settings.policy.instance)
            api.may_write = connection.may_write = self._lease.is_held

    def leads(self) -> bool:
        return self._scheduler is not None

    def troubles(self) -> Troubles:
        own = {"Kubernetes": self._lease.trouble if self._lease else "not reached yet"}
        found = self._scheduler.troubles() if self._scheduler else own
        return {**found, "Webhook": self.webhook_trouble()}

    async def pods_without_job(self, node: str) -> int | None:
        return await self._scheduler.pods_without_job(node) if self._scheduler else None

    async def run(self) -> None:
        while True:
            if self._lease:
                await self._lease.acquire()
                log.info("leading")
            scheduler = self._scheduler = Scheduler(*self._parts)
            metrics.LEADER.set(1)
            try:
                async with asyncio.TaskGroup() as tasks:
                    work = tasks.create_task(scheduler.run())
                    await (self._lease.keep(scheduler.sweep_soon) if self._lease else work)
                    work.cancel()
            finally:
                self._scheduler = None
                metrics.end_term()
            log.warning("lost the lease, and stopped scheduling")
            if self._lease:
                await self._lease.own_up()

    async def stop(self, running: asyncio.Task[None]) -> None:
        if self._scheduler:
            await self._scheduler.finish()
        running.cancel()
        await asyncio.wait([running])
        if self._lease:
            await self._lease.release()


@contextlib.asynccontextmanager
async def _admitting(
    settings: Settings, api: Api, connection: Connection, replica: Replica
) -> AsyncIterator[None]:
    if (webhook := settings.webhook) is None:
        yield
        return
    # Imported here, so that a bridge with no webhook does not load the cryptography library.
    from bridge.admission.keeper import Keeper
    from bridge.admission.review import Reviewer
    from bridge.admission.server import application

    keeper = Keeper(api, webhook, settings.policy, replica.leads)
    replica.webhook_trouble = lambda: keeper.trouble
    app = application(Reviewer(settings.policy, Partitions(connection)))
    async with (
        server.serve(app, webhook.address, "webhookAddress", keeper.tls),
        asyncio.TaskGroup() as tasks,
    ):
        keeping = tasks.create_task(keeper.run())
        yield
        keeping.cancel()


async def run(settings: Settings) -> None:
    """Schedule until SIGTERM or SIGINT. Raises ConfigError if it cannot start."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(settings) as (api, connection):
        replica = Replica(settings, api, connection)
        probes = server.application(replica.troubles, replica.pods_without_job)
        async with (
            server.serve(probes, settings.listen_address, "listenAddress") as port,
            _admitting(settings, api, connection, replica),
            asyncio.TaskGroup() as tasks,
        ):
            log.info("serving metrics and probes", port=port)
            running = tasks.create_task(replica.run())
            await stop.wait()
            log.info("stopping")
            await replica.stop(running)
    log.info("stopped")


def main(settings: Settings) -> None:
    # At the default thresholds, the collector walks a large cache again and again as it fills.
    gc.freeze()
    gc.set_threshold(20_000, 10, 20)
    gc.enable()
    asyncio.run(run(settings))
