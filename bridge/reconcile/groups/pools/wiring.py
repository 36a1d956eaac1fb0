"""Builds the parts of this package from those that the groups use too."""

from collections.abc import Callable

from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.policy import Policy
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from bridge.reconcile.groups.caches.terminations import TerminationCache
from bridge.reconcile.groups.limits.job_records import JobRecordLimit
from bridge.reconcile.groups.pools.assigner import PoolAssigner
from bridge.reconcile.groups.pools.cache import PoolCache
from bridge.reconcile.groups.pools.node_rooms import NodeRooms
from bridge.reconcile.groups.pools.reconciler import PoolReconciler
from bridge.reconcile.groups.pools.snapshotter import PoolSnapshotter
from bridge.reconcile.groups.pools.usage import PoolUsage
from bridge.reconcile.job_reader import JobReader
from bridge.reconcile.queue import WorkQueue
from bridge.reconcile.reservations import Reservations


def pool_reconciler(
    *,
    policy: Policy,
    backend: Backend,
    cache: Cache,
    groups: GroupIndex,
    group_queue: WorkQueue,
    cluster: ClusterCache,
    resolver: NeedsResolver,
    terminations: TerminationCache,
    reservations: Reservations,
    record_limit: JobRecordLimit,
    await_record: Callable[[], None],
) -> PoolReconciler:
    usage = PoolUsage(cache.pods, terminations, policy)
    pools, rooms = PoolCache(backend, cluster, usage), NodeRooms(backend, cluster, usage)
    assigner = PoolAssigner(
        policy=policy,
        cache=pools,
        cluster=cluster,
        groups=groups,
        resolver=resolver,
        rooms=rooms,
        reservations=reservations,
        wake=group_queue.add,
    )
    return PoolReconciler(
        policy=policy,
        backend=backend,
        cache=pools,
        assigner=assigner,
        snapshotter=PoolSnapshotter(
            policy=policy, backend=backend, cache=pools, assigner=assigner, rooms=rooms
        ),
        job_reader=JobReader(backend),
        record_limit=record_limit,
        groups=group_queue,
        await_record=await_record,
    )
