"""One term as leader: wires the parts together, starts them in order, and stops them."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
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
from bridge.observe.by_cluster import working_for
from bridge.reconcile.adopt_schedmd_jobs import take_over
from bridge.reconcile.clusters.wiring import Clusters
from bridge.reconcile.dependencies.reconciler import DependencyReconciler
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.waiting_events import repeat_waiting_events
from bridge.reconcile.groups.waiting_metrics import count_waiting_pods
from bridge.reconcile.lifecycle import OTHER_WORKERS, Lifecycle
from bridge.reconcile.mirror.removal import remove_stale_objects
from bridge.reconcile.mirror.wiring import Mirror, keep_mirror
from bridge.reconcile.pod_groups import PodGroupReconciler
from bridge.reconcile.queue import WorkQueue
from bridge.reconcile.renamed_clusters import RenamedClusters
from bridge.reconcile.rotation.reconciler import RotationReconciler

log = structlog.get_logger()

_TAKE_OVER_SECONDS = 3  # for which the other clusters wait
_SHUTDOWN_SECONDS = 1.5  # a standby is waiting, and will find any request that this cuts short

T = TypeVar("T")
Outages = dict[str, str | None]  # what is wrong with each system that we depend on, if anything


def _warn_of_unread_claims(cache: Cache) -> None:
    for what, objects in (("volume claims", cache.volumes), ("DRA", cache.devices)):
        if cause := objects.informers.error:
            log.warning(f"pods with {what} will wait", cause=cause)


class Scheduler:
    def __init__(
        self, settings: Settings, api: Api, factories: Mapping[str, BackendFactory]
    ) -> None:
        self._settings = settings
        self._policy = settings.policy
        self._policies = {name: each.policy for name, each in settings.by_cluster.items()}
        self._api = api
        self._factories = factories
        self._events = Events(api, self._policy.scheduler_names[0])
        self._backends: dict[str, Backend] = {}
        self._running: list[Lifecycle] = []
        self._queues: list[WorkQueue] = []
        self._probe: Callable[[], Outages] = lambda: {"Kubernetes": "not reached yet"}

    def sweep_soon(self) -> None:
        for backend in self._backends.values():
            backend.sweep_soon()

    async def pods_without_job(self, node: str, cluster: str | None = None) -> int | None:
        """None if that cannot be told at present. With no `cluster`, in each that has the node."""
        asked = [each for each in self._running if cluster in (None, each.backend.cluster)]
        knowing = [each for each in asked if each.backend.nodes.status(node)] or asked
        counts = await asyncio.gather(*(each.groups.pods_without_job(node) for each in knowing))
        return None if None in counts or not counts else sum(filter(None, counts))

    def outages(self) -> Outages:
        return self._probe()

    def _backend_outages(self) -> Outages:
        """The bridge is of use while any cluster is."""
        backends = self._backends.values()
        whys = (f"{b.cluster}: {b.outage}" if b.cluster else str(b.outage) for b in backends)
        all_down = all(each.outage for each in backends)
        return {next(iter(backends)).wording.name: "; ".join(whys) if all_down else None}

    async def run(self) -> None:
        policy, api, events = self._policy, self._api, self._events
        identity = await self._retry("use Kubernetes", self._identity, self._unreachable)
        backends = {name: each.new_backend(identity) for name, each in self._factories.items()}
        cache = Cache(api, policy.scheduler_names, policy.gres, identity.signing_key)
        index = GroupIndex(cache.pods, cache.parents, policy.precedence, cache.namespaces)
        count_waiting_pods(cache.pods)
        shared = self._shared_queues(backends, cache, index)
        dependencies = DependencyReconciler(api, cache, backends)
        clusters, lifecycles = self._wire(backends, cache, index)
        renamed = RenamedClusters(cache, backends, clusters.nodes.cluster_of if clusters else None)
        events.should_wait = lambda: any(
            each.groups.queue.is_backed_up
            and not (clusters and each.backend.cluster in clusters.health.down)
            for each in lifecycles
        )
        events.exists = lambda uid: bool(cache.pods.get(uid) or cache.nodes.get(uid))
        self._backends = backends
        self._queues = [*shared, *(queue for each in lifecycles for queue in each.workers)]
        self._probe = lambda: {"Kubernetes": cache.error, **self._backend_outages()}
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(cache.run())
            tasks.create_task(events.run())
            for name, backend in backends.items():
                with working_for(name):
                    tasks.create_task(backend.run())
            await cache.synced()
            if clusters:
                await clusters.health.wait_for_first_contact()
                renamed.start(events)
                clusters.start(tasks)
            for each in lifecycles:
                each.groups.start()
            if not clusters:
                await lifecycles[0].backend.wait_for_first_contact()
                renamed.start(events)
            for name in backends:
                with working_for(name):
                    tasks.create_task(renamed.search(name))
            await self._start_take_over(cache, lifecycles, tasks)
            self._running = lifecycles
            for each in lifecycles:
                each.start_workers(tasks)
            for queue in shared:
                tasks.create_task(queue.run(OTHER_WORKERS))
            tasks.create_task(dependencies.run())
            tasks.create_task(repeat_waiting_events(cache.pods, events))
            if mirror := self._settings.mirror:
                parts = (mirror, api, backends, cache.namespaces, events.should_wait)
                tasks.create_task(keep_mirror(lambda: Mirror(*parts)))
            else:
                tasks.create_task(remove_stale_objects(api, policy.instance))
            log.info("scheduling", names=",".join(policy.scheduler_names), instance=policy.instance)
            _warn_of_unread_claims(cache)
            await self._name_daemon_sets()

    def _shared_queues(
        self, backends: Mapping[str, Backend], cache: Cache, index: GroupIndex
    ) -> list[WorkQueue]:
        """Of the reconcilers that serve all clusters at once."""
        queues = [PodGroupReconciler(self._api, cache.parents, index).queue]
        if self._settings.rotate_replicas:
            rotation = RotationReconciler(self._api, backends, self._policies, index, self._events)
            queues.append(rotation.queue)
        return queues

    def _wire(
        self, backends: Mapping[str, Backend], cache: Cache, index: GroupIndex
    ) -> tuple[Clusters | None, list[Lifecycle]]:
        policy, api, events = self._policy, self._api, self._events
        if policy.clusters:
            clusters = Clusters(self._policies, backends, api, cache, index, events, policy.gres)
            return clusters, clusters.lifecycles
        [backend] = backends.values()
        return None, [Lifecycle(policy, backend, api, cache, index, Writer(api, cache), events)]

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
        policy, key = self._policy, await self._signing_key()
        return BridgeIdentity(policy.instance, cluster_id, key, policy.clusters)

    async def _signing_key(self) -> bytes | None:
        namespace, instance = self._settings.lease_namespace, self._policy.instance
        try:
            return await signing_key(self._api, namespace, instance, create=True)
        except ConflictError:
            raise
        except RejectedError as error:
            if any(each.tenancy.tenants for each in self._policies.values()):
                log.warning("tenants' pods get no fast path, for want of a Lease", error=str(error))
            return None

    def _unreachable(self, error: str) -> None:
        self._probe = lambda: {"Kubernetes": error}

    async def _start_take_over(
        self, cache: Cache, lifecycles: Sequence[Lifecycle], tasks: asyncio.TaskGroup
    ) -> None:
        """Scheduling waits for the first try, and not for a job that keeps failing."""
        tried = asyncio.Event()

        async def run(backend: Backend) -> None:
            await backend.wait_for_first_contact()
            step = functools.partial(take_over, backend, cache, Writer(self._api, cache))
            await self._retry("take over", step, lambda _: tried.set())
            for each in lifecycles:
                each.groups.taking_over = False
            tried.set()

        for name in (name for name, each in self._policies.items() if each.take_over):
            for each in lifecycles:
                each.groups.taking_over = True
            with working_for(name):
                tasks.create_task(run(self._backends[name]))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TAKE_OVER_SECONDS if lifecycles[1:] else None):
                    await tried.wait()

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
