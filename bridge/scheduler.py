"""One term as leader: wires the parts together, starts them in order, and stops them."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from bridge.config import Settings
from bridge.k8s import reads
from bridge.k8s.api import Api, ConflictError, KubeError, RejectedError
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.k8s.signing_key import signing_key
from bridge.k8s.writes import Writer
from bridge.model.backoff import backoff, jittered
from bridge.model.errors import BridgeError
from bridge.reconcile.foreign.reconciler import ForeignPodReconciler
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.reconciler import GroupReconciler
from bridge.reconcile.groups.waiting_events import repeat_waiting_events
from bridge.reconcile.nodes.reconciler import NodeReconciler
from bridge.reconcile.pod_groups import PodGroupReconciler
from bridge.reconcile.queue import WorkQueue
from bridge.reconcile.take_over import take_over
from bridge.reconcile.wakes import wake_after_stops
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.backend import SlurmBackend
from bridge.slurmrest.jobs.ownership import Owner

log = structlog.get_logger()

# So many that a backlog moves in waves, which cost both sides a tenth less than a trickle.
_GROUP_WORKERS = 128
_OTHER_WORKERS = 4
_SHUTDOWN_SECONDS = 1.5  # a standby is waiting, and will find any request that this cuts short

T = TypeVar("T")
Troubles = dict[str, str | None]  # by side


class Scheduler:
    def __init__(self, settings: Settings, api: Api, connection: Connection) -> None:
        self._settings = settings
        self._policy = settings.policy
        self._api = api
        self._connection = connection
        self._events = Events(api, self._policy.scheduler_names[0])
        self._slurm: SlurmBackend | None = None
        self._groups: GroupReconciler | None = None
        self._queues: list[WorkQueue] = []
        self._probe: Callable[[], Troubles] = lambda: {"Kubernetes": "not reached yet"}

    def sweep_soon(self) -> None:
        if self._slurm:
            self._slurm.sweep_soon()

    async def pods_without_job(self, node: str) -> int | None:
        """None if that cannot be told at present."""
        return await self._groups.pods_without_job(node) if self._groups else None

    def troubles(self) -> Troubles:
        return self._probe()

    async def run(self) -> None:
        settings, policy, api = self._settings, self._policy, self._api
        slurm = self._slurm = SlurmBackend(
            self._connection,
            Owner(
                policy.instance,
                await self._insist(
                    "use Kubernetes", lambda: reads.cluster_id(api), self._unreachable
                ),
            ),
            fast_path=settings.fast_path,
            sweep_seconds=settings.sweep_seconds,
        )
        await self._insist("use Kubernetes", lambda: self._sign(slurm), self._unreachable)
        cache = Cache(api, policy.scheduler_names, policy.gres)
        group_index = GroupIndex(cache.pods, cache.parents)
        reconciler = GroupReconciler(policy, slurm, api, cache, group_index, self._events)
        groups = reconciler.queue
        self._events.must_yield = lambda: groups.is_backed_up
        self._events.exists = lambda uid: bool(cache.pods.get(uid) or cache.nodes.get(uid))
        pod_groups = PodGroupReconciler(api, cache.parents, group_index).queue
        nodes = NodeReconciler(
            policy, slurm, api, cache, self._events, lambda: groups.is_idle
        ).queue
        foreign = ForeignPodReconciler(policy, slurm, cache)
        slurm.before_request = foreign.before
        wake_after_stops(cache.pods, slurm)
        self._queues = [groups, pod_groups, nodes, foreign.queue]
        self._probe = lambda: {"Kubernetes": cache.trouble, "Slurm": slurm.outage}
        async with asyncio.TaskGroup() as tasks:
            for part in (cache.run(), slurm.run(), self._events.run()):
                tasks.create_task(part)
            await cache.synced()
            reconciler.start()
            await slurm.tried.wait()
            if policy.take_over:
                tried = asyncio.Event()
                tasks.create_task(self._take_over(slurm, cache, reconciler, tried))
                await tried.wait()
            self._groups = reconciler
            tasks.create_task(groups.run(_GROUP_WORKERS))
            tasks.create_task(pod_groups.run(_OTHER_WORKERS))
            tasks.create_task(nodes.run(_OTHER_WORKERS))
            tasks.create_task(repeat_waiting_events(cache.pods, self._events))
            tasks.create_task(foreign.queue.run(_OTHER_WORKERS))
            log.info("scheduling", names=",".join(policy.scheduler_names), instance=policy.instance)
            for what, objects in (("volume claims", cache.volumes), ("DRA", cache.devices)):
                if cause := objects.informers.error:
                    log.warning(f"pods with {what} will wait", cause=cause)
            await self._name_daemon_sets()

    async def finish(self) -> None:
        """Let work in hand end. Jobs and taints stay, for the next start to adopt."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await asyncio.gather(*(queue.close() for queue in self._queues))
                await self._events.flush()

    async def _insist(
        self, what: str, step: Callable[[], Awaitable[T]], on_failure: Callable[[str], object]
    ) -> T:
        failures = 0
        while True:
            try:
                return await step()
            except BridgeError as error:
                failures += 1
                on_failure(str(error))
                log.error(f"cannot {what}; will keep trying", error=str(error))
                await asyncio.sleep(jittered(backoff(failures, 0.8, 30)))

    async def _sign(self, slurm: SlurmBackend) -> None:
        namespace, instance = self._settings.lease_namespace, self._policy.instance
        needed = bool(self._policy.tenancy.tenants)  # or only for what an earlier run has left
        try:
            slurm.sign_with(await signing_key(self._api, namespace, instance, create=needed))
        except ConflictError:
            raise
        except RejectedError as error:
            if needed:
                log.warning("tenants' pods get no fast path, for want of a Lease", error=str(error))

    def _unreachable(self, error: str) -> None:
        self._probe = lambda: {"Kubernetes": error}

    async def _take_over(
        self, slurm: SlurmBackend, cache: Cache, groups: GroupReconciler, tried: asyncio.Event
    ) -> None:
        """Scheduling waits for the first try, and not for a job that keeps failing."""
        step = functools.partial(take_over, slurm, cache, Writer(self._api, cache))
        await self._insist("take over", step, lambda _: tried.set())
        groups.taking_over = False
        tried.set()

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
