"""Builds a lifecycle for each of several clusters, each on its own view of the caches."""

import asyncio
from collections.abc import Mapping

from bridge.k8s.api import Api
from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.model.backend import Backend
from bridge.model.gres import GresTable
from bridge.model.policy import Policy
from bridge.reconcile.clusters.dispatcher import Dispatcher
from bridge.reconcile.clusters.health import Health
from bridge.reconcile.clusters.node_views import NodeViews
from bridge.reconcile.clusters.pod_views import PodViews
from bridge.reconcile.clusters.writer import ClusterWriter
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.lifecycle import Lifecycle


class Clusters:
    def __init__(
        self,
        policies: Mapping[str, Policy],
        backends: Mapping[str, Backend],
        api: Api,
        cache: Cache,
        groups: GroupIndex,
        events: Events,
        table: GresTable,
    ) -> None:
        """`table` is the one that the cache measures pods by."""
        views = {name: cache.view() for name in backends}
        tables = {name: each.gres for name, each in policies.items() if each.gres != table}
        self.nodes = NodeViews(cache, views, backends)
        self.health = Health(backends)
        pods = PodViews(cache, views, tables, self.nodes.cluster_of)
        self.dispatcher = Dispatcher(policies, backends, groups, pods, self.health)
        self.lifecycles: list[Lifecycle] = []
        for name, view in views.items():
            own_events = events.of_cluster(name)
            writer = ClusterWriter(
                api, cache, cluster=name, clusters=(*views,), dispatcher=self.dispatcher,
                health=self.health, events=own_events,
            )  # fmt: skip
            index = GroupIndex(view.pods, None)
            self.lifecycles.append(
                Lifecycle(policies[name], backends[name], api, view, index, writer, own_events)
            )

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self.dispatcher.start()
        tasks.create_task(self.dispatcher.queue.run(1))
        tasks.create_task(self.health.run())
