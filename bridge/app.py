"""Wires the parts together, starts them in order, and stops them cleanly."""

import asyncio
import contextlib
import signal
from collections.abc import Callable

import structlog

from bridge.config import Settings
from bridge.k8s import credentials, reads
from bridge.k8s.api import Api, KubeError
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.model.backoff import backoff, jittered
from bridge.observe.server import serve
from bridge.reconcile.groups.reconciler import GroupReconciler
from bridge.reconcile.groups.roster import Roster
from bridge.reconcile.nodes.reconciler import NodeReconciler
from bridge.reconcile.pod_groups import PodGroupReconciler
from bridge.reconcile.queue import WorkQueue
from bridge.slurmrest.allocator import SlurmAllocator
from bridge.slurmrest.comment import Owner
from bridge.slurmrest.connection import Connection
from bridge.slurmrest.token import Token

log = structlog.get_logger()

_GROUP_WORKERS = 32
_OTHER_WORKERS = 4
_SHUTDOWN_SECONDS = 10


class _Scheduler:
    def __init__(self, settings: Settings, api: Api, connection: Connection) -> None:
        self._settings = settings
        self._policy = settings.policy
        self._api = api
        self._connection = connection
        self._events = Events(api, self._policy.scheduler_names[0])
        self._queues: list[WorkQueue] = []
        self._probe: Callable[[], list[str]] = lambda: ["Kubernetes: not reached yet"]

    def troubles(self) -> list[str]:
        return self._probe()

    async def run(self) -> None:
        settings, policy, api = self._settings, self._policy, self._api
        slurm = SlurmAllocator(
            self._connection,
            Owner(policy.instance, await self._cluster_id()),
            fast_path=settings.fast_path,
            sweep_seconds=settings.sweep_seconds,
        )
        cache = Cache(api, policy.scheduler_names, policy.gres)
        roster = Roster(cache.pods, cache.parents)
        groups = GroupReconciler(policy, slurm, api, cache, roster, self._events).queue
        pod_groups = PodGroupReconciler(api, cache.parents, roster).queue
        nodes = NodeReconciler(
            policy, slurm, api, cache, self._events, lambda: groups.is_idle
        ).queue
        self._queues = [groups, pod_groups, nodes]
        self._probe = lambda: [
            f"{side}: {trouble}"
            for side, trouble in (("Kubernetes", cache.trouble), ("Slurm", slurm.trouble))
            if trouble
        ]
        async with asyncio.TaskGroup() as tasks:
            for part in (cache.run(), slurm.run(), self._events.run()):
                tasks.create_task(part)
            await cache.synced()
            await slurm.tried.wait()
            tasks.create_task(groups.run(_GROUP_WORKERS))
            tasks.create_task(pod_groups.run(_OTHER_WORKERS))
            tasks.create_task(nodes.run(_OTHER_WORKERS))
            log.info("scheduling", names=",".join(policy.scheduler_names), instance=policy.instance)
            for what, devices in (("volume claims", False), ("DRA", True)):
                if cause := cache.stock.unreadable(devices=devices):
                    log.warning(f"pods with {what} will wait", cause=cause)
            await self._name_daemon_sets()

    async def finish(self) -> None:
        """Let work in hand end. Jobs and taints stay, for the next start to adopt."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await asyncio.gather(*(queue.close() for queue in self._queues))
                await self._events.flush()

    async def _cluster_id(self) -> str:
        failures = 0
        while True:
            try:
                return await reads.cluster_id(self._api)
            except KubeError as error:
                failures += 1
                trouble = f"Kubernetes: {error}"
                self._probe = [trouble].copy
                log.error("cannot use Kubernetes; will keep trying", error=str(error))
                await asyncio.sleep(jittered(backoff(failures, 0.8, 30)))

    async def _name_daemon_sets(self) -> None:
        taint = self._policy.taint
        try:
            names = await reads.intolerant_daemon_sets(self._api, taint)
        except (KubeError, ValueError) as error:
            log.info("cannot check the DaemonSets' tolerations", error=str(error))
            return
        if names:
            log.warning(
                "these DaemonSets do not tolerate our taint, and will leave Slurm's nodes",
                daemon_sets=",".join(names),
                mend=f"add the toleration {{key: {taint.key}, operator: Exists}}",
            )


async def run(settings: Settings) -> None:
    """Schedule until SIGTERM or SIGINT. Raises ConfigError if it cannot start."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with contextlib.AsyncExitStack() as stack:
        connection = Connection(
            settings.slurm_rest_api,
            Token(),
            ca_file=settings.slurm_ca_file,
            version=settings.slurm_api_version,
            connections=settings.slurm_connections,
            timeout=settings.slurm_timeout_seconds,
        )
        stack.push_async_callback(connection.close)
        api = Api(*await credentials.connect())
        stack.push_async_callback(api.close)
        scheduler = _Scheduler(settings, api, connection)
        await stack.enter_async_context(serve(settings.listen_address, scheduler.troubles))
        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(scheduler.run())
            await stop.wait()
            log.info("stopping")
            await scheduler.finish()
            work.cancel()
    log.info("stopped")
