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
from bridge.model.backend import Backend, BackendFactory, BridgeIdentity
from bridge.model.backoff import backoff, jittered
from bridge.model.errors import BridgeError
from bridge.reconcile.adopt_schedmd_jobs import take_over
from bridge.reconcile.foreign.reconciler import ForeignPodReconciler
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.reconciler import GroupReconciler
from bridge.reconcile.groups.waiting_events import repeat_waiting_events
from bridge.reconcile.nodes.reconciler import NodeReconciler
from bridge.reconcile.pod_groups import PodGroupReconciler
from bridge.reconcile.queue import WorkQueue
from bridge.reconcile.wake_backend import wake_after_stops

log = structlog.get_logger()

# With so many, a backlog's calls go out in batches, which costs both sides a tenth less CPU.
_GROUP_WORKERS = 128
_POOL_WORKERS = 16
_OTHER_WORKERS = 4
_SHUTDOWN_SECONDS = 1.5  # a standby is waiting, and will find any request that this cuts short

T = TypeVar("T")
Outages = dict[str, str | None]  # what is wrong with each system that we depend on, if anything


class Scheduler:
    def __init__(self, settings: Settings, api: Api, factory: BackendFactory) -> None:
        self._settings = settings
        self._policy = settings.policy
        self._api = api
        self._factory = factory
        self._events = Events(api, self._policy.scheduler_names[0])
        self._backend: Backend | None = None
        self._groups: GroupReconciler | None = None
        self._queues: list[WorkQueue] = []
        self._probe: Callable[[], Outages] = lambda: {"Kubernetes": "not reached yet"}

    def sweep_soon(self) -> None:
        if self._backend:
            self._backend.sweep_soon()

    async def pods_without_job(self, node: str) -> int | None:
        """None if that cannot be told at present."""
        return await self._groups.pods_without_job(node) if self._groups else None

    def outages(self) -> Outages:
        return self._probe()

    async def run(self) -> None:
        policy, api = self._policy, self._api
        identity = await self._retry("use Kubernetes", self._identity, self._unreachable)
        backend = self._backend = self._factory.new_backend(identity)
        cache = Cache(api, policy.scheduler_names, policy.gres, identity.signing_key)
        group_index = GroupIndex(cache.pods, cache.parents, policy.precedence, cache.namespaces)
        reconciler = GroupReconciler(policy, backend, api, cache, group_index, self._events)
        groups, pools = reconciler.queue, reconciler.pools.queue
        self._events.should_wait = lambda: groups.is_backed_up
        self._events.exists = lambda uid: bool(cache.pods.get(uid) or cache.nodes.get(uid))
        pod_groups = PodGroupReconciler(api, cache.parents, group_index).queue
        nodes = NodeReconciler(
            policy, backend, api, cache, self._events, lambda: groups.is_idle and pools.is_idle
        ).queue
        foreign = ForeignPodReconciler(policy, backend, cache)
        backend.before_request(foreign.before)
        wake_after_stops(cache.pods, backend)
        self._queues = [groups, pools, pod_groups, nodes, foreign.queue]
        self._probe = lambda: {"Kubernetes": cache.error, backend.display_name: backend.outage}
        async with asyncio.TaskGroup() as tasks:
            for part in (cache.run(), backend.run(), self._events.run()):
                tasks.create_task(part)
            await cache.synced()
            reconciler.start()
            await backend.wait_for_first_contact()
            if policy.take_over:
                tried = asyncio.Event()
                tasks.create_task(self._take_over(backend, cache, reconciler, tried))
                await tried.wait()
            self._groups = reconciler
            tasks.create_task(groups.run(_GROUP_WORKERS))
            tasks.create_task(pools.run(_POOL_WORKERS))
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

    async def _retry(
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

    async def _identity(self) -> BridgeIdentity:
        cluster_id = await reads.cluster_id(self._api)
        return BridgeIdentity(self._policy.instance, cluster_id, await self._signing_key())

    async def _signing_key(self) -> bytes | None:
        namespace, instance = self._settings.lease_namespace, self._policy.instance
        try:
            return await signing_key(self._api, namespace, instance, create=True)
        except ConflictError:
            raise
        except RejectedError as error:
            if self._policy.tenancy.tenants:
                log.warning("tenants' pods get no fast path, for want of a Lease", error=str(error))
            return None

    def _unreachable(self, error: str) -> None:
        self._probe = lambda: {"Kubernetes": error}

    async def _take_over(
        self, backend: Backend, cache: Cache, groups: GroupReconciler, tried: asyncio.Event
    ) -> None:
        """Scheduling waits for the first try, and not for a job that keeps failing."""
        step = functools.partial(take_over, backend, cache, Writer(self._api, cache))
        await self._retry("take over", step, lambda _: tried.set())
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
