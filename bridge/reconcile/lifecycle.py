"""The reconcilers of one cluster, wired together."""

import asyncio

from bridge.k8s.api import Api
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend
from bridge.model.policy import Policy
from bridge.model.wording import speaking
from bridge.observe.by_cluster import working_for
from bridge.reconcile.foreign.reconciler import ForeignPodReconciler
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.reconciler import GroupReconciler
from bridge.reconcile.node_memory import report_memory
from bridge.reconcile.nodes.reconciler import NodeReconciler
from bridge.reconcile.wake_backend import wake_after_stops

# With so many, a backlog's calls go out in batches, which costs both sides a tenth less CPU.
_GROUP_WORKERS = 128
_POOL_WORKERS = 16
OTHER_WORKERS = 4


class Lifecycle:
    """Each cluster has its own workers, so one that hangs holds up no other."""

    def __init__(
        self,
        policy: Policy,
        backend: Backend,
        api: Api,
        cache: Cache,
        group_index: GroupIndex,
        writer: Writer,
        events: Events,
    ) -> None:
        self.backend = backend
        with working_for(backend.cluster):
            self.groups = GroupReconciler(policy, backend, api, cache, group_index, writer, events)
        groups, pools = self.groups.queue, self.groups.pools.queue
        nodes = NodeReconciler(
            policy, backend, cache, writer, events, lambda: groups.is_idle and pools.is_idle
        )
        foreign = ForeignPodReconciler(policy, backend, cache)
        backend.before_request(foreign.before)
        report_memory(cache.nodes, backend.nodes)
        wake_after_stops(cache.pods, backend)
        self.workers = {
            groups: _GROUP_WORKERS,
            pools: _POOL_WORKERS,
            nodes.queue: OTHER_WORKERS,
            foreign.queue: OTHER_WORKERS,
        }

    def start_workers(self, tasks: asyncio.TaskGroup) -> None:
        with working_for(self.backend.cluster), speaking(self.backend.wording):
            for queue, workers in self.workers.items():
                tasks.create_task(queue.run(workers))
