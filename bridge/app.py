"""The process: its connections, its probes, the election, and a clean stop."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import AsyncIterator, Callable

import structlog

from bridge.backends import backend_kind
from bridge.config import Settings
from bridge.connections import Factories, connect
from bridge.k8s.api import Api
from bridge.k8s.lease import Lease
from bridge.k8s.signing_key import signing_key
from bridge.model.wording import BY_BACKEND
from bridge.observe import metrics, server
from bridge.scheduler import Outages, Scheduler

log = structlog.get_logger()


class Replica:
    """Runs a new Scheduler for each term as leader, and so trusts nothing from before."""

    def __init__(self, settings: Settings, api: Api, factories: Factories) -> None:
        self._parts = (settings, api, factories)
        self._scheduler: Scheduler | None = None
        self.webhook_outage: Callable[[], str | None] = lambda: None
        self._lease = None
        if settings.leader_election:
            self._lease = Lease(api, settings.lease_namespace, settings.policy.instance)
            api.may_write = self._lease.is_held
            for factory in factories.values():
                factory.write_only_if(self._lease.is_held)

    def leads(self) -> bool:
        return self._scheduler is not None

    def outages(self) -> Outages:
        own = {"Kubernetes": self._lease.error if self._lease else "not reached yet"}
        found = self._scheduler.outages() if self._scheduler else own
        return {**found, "Webhook": self.webhook_outage()}

    async def pods_without_job(self, node: str, cluster: str | None) -> int | None:
        return await self._scheduler.pods_without_job(node, cluster) if self._scheduler else None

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
                await self._lease.announce_deposed()

    async def stop(self, running: asyncio.Task[None]) -> None:
        if self._scheduler:
            await self._scheduler.finish()
        running.cancel()
        await asyncio.wait([running])
        if self._lease:
            await self._lease.release()


@contextlib.asynccontextmanager
async def _admitting(
    settings: Settings, api: Api, factories: Factories, replica: Replica
) -> AsyncIterator[None]:
    if (webhook := settings.webhook) is None:
        yield
        return
    # Imported here, so that a bridge with no webhook does not load the cryptography library.
    from bridge.admission.certificate_rotation import CertificateRotator
    from bridge.admission.clusters import Cluster
    from bridge.admission.creators import CreatorRecorder
    from bridge.admission.review import Reviewer
    from bridge.admission.server import application

    rotator = CertificateRotator(api, webhook, settings.policy, replica.leads)
    replica.webhook_outage = lambda: rotator.error
    clusters = {
        n: Cluster(s.policy, factories[n].partitions, BY_BACKEND[backend_kind(s)])
        for n, s in settings.by_cluster.items()
    }
    instance = settings.policy.instance
    recorder = CreatorRecorder(
        lambda: signing_key(api, webhook.namespace, instance, create=False),
        webhook.creator_operators,
    )
    app = application(
        Reviewer(settings.policy, clusters), recorder if webhook.creator_namespaces else None
    )
    async with (
        server.serve(app, webhook.address, "webhookAddress", rotator.tls),
        asyncio.TaskGroup() as tasks,
    ):
        rotating = tasks.create_task(rotator.run())
        yield
        rotating.cancel()


async def run(settings: Settings) -> None:
    """Schedule until SIGTERM or SIGINT. Raises ConfigError if it cannot start."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with connect(settings) as (api, factories):
        replica = Replica(settings, api, factories)
        probes = server.application(replica.outages, replica.pods_without_job)
        async with (
            server.serve(probes, settings.listen_address, "listenAddress") as port,
            _admitting(settings, api, factories, replica),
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
