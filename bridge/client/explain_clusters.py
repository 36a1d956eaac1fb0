"""Explains a pod or a gang in each cluster, and puts the answers together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.client.access import Access
from bridge.client.explainer import Explainer, Explanation
from bridge.client.limits import read_limits
from bridge.client.node_clusters import NodeClaims, overviews, with_memory
from bridge.client.pod_clusters import backend_of, clusters_of, in_cluster
from bridge.client.pool_jobs import PoolJobRow, jobs_of_pool
from bridge.client.pool_members import pool_joined
from bridge.client.queue_rows import WITHDRAWN, Row
from bridge.client.terms import terms_of
from bridge.formats.names import CLUSTERS_ANNOTATION
from bridge.k8s.cache import Cache
from bridge.model.cluster_status import measured_by
from bridge.model.command_queries import Overview
from bridge.model.errors import BridgeError, InvalidRequestError
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.reconcile.groups.caches.cluster import cluster_snapshot
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from bridge.workloads.annotations import options_of
from bridge.workloads.clusters import cluster_order
from bridge.workloads.tenancy import Rules

_READ_SECONDS = 120
_NO_NODES = "Only sizes are compared, since Kubernetes' nodes and pods cannot be listed."


def _wanted(pods: Sequence[Pod]) -> tuple[str, ...] | None:
    with contextlib.suppress(InvalidRequestError):  # each cluster reports it
        return next(filter(None, (options_of(pod).clusters for pod in pods)), None)
    return None


def _combined(parts: Sequence[Explanation], status: Row | None) -> Explanation:
    """It cannot be scheduled only if no cluster could run it."""
    main = min(parts, key=lambda each: (bool(each.problem), not each.request))
    problems = (f"{each.cluster}: {each.problem}" for each in parts)
    is_shared = all(each.problem == main.problem for each in parts)
    return replace(
        main,
        status=status,
        problem=main.problem if is_shared or not main.problem else " ".join(problems),
        partitions=[fit for each in parts for fit in each.partitions],
        notes=[*dict.fromkeys(text for each in parts for text in each.notes)],
        clusters=[*parts],
    )


@dataclass(frozen=True)
class Explainers:
    access: Access
    by_cluster: Mapping[str, Explainer]

    async def _pool_jobs(self, pod: Pod, notes: list[str]) -> list[PoolJobRow]:
        if (pool := pool_joined(pod)) is None:
            return []
        try:
            return await jobs_of_pool(self.access, pod.namespace, pool, notes.append)
        except BridgeError as error:  # a manifest can be explained with no permission at all
            notes.append(f"The pool's jobs are not shown: {str(error).rstrip('.')}.")
            return []

    def _clusters(self, pods: Sequence[Pod]) -> tuple[list[str], dict[str, str]]:
        """Those that the pods may use, in their order, and why they may not use each other one."""
        access, namespace, wanted = self.access, pods[0].namespace, _wanted(pods)
        recorded, covers = clusters_of(pods), access.target.covers
        if any(pod.node for pod in pods) or not access.policy.clusters:
            return [*filter(covers, recorded)] or recorded, {}
        order, barred = cluster_order(wanted, namespace, access.policies), {}
        for name in (each for each in access.clusters if each not in order):
            if not Rules(access.policies[name].tenancy, namespace).allows_cluster(name):
                barred[name] = f"The namespace {namespace} may not use this cluster."
            elif name not in (wanted or ()):
                barred[name] = f"The annotation {CLUSTERS_ANNOTATION} does not name this cluster."
        return [
            n for n in dict.fromkeys((*order, *access.clusters)) if covers(n) and n not in barred
        ], barred

    def _explainer(self, cluster: str, pods: Sequence[Pod]) -> Explainer:
        """A lone back end may be any of the clusters that a pod's record names."""
        needs = terms_of(backend_of(self.access, (in_cluster(cluster, p) for p in pods))).needs
        hint = f"With {needs}, this also shows where it fits."
        notes = [] if self.access.policy.clusters else [hint]
        return self.by_cluster.get(cluster) or Explainer(self.access, None, notes)

    def _explain_in(
        self, cluster: str, pods: Sequence[Pod], status: Row | None, jobs: Sequence[PoolJobRow]
    ) -> Explanation:
        explainer, rows = self._explainer(cluster, pods), status.clusters if status else ()
        row = next((each for each in rows if each.cluster == cluster), None)
        found = explainer.explain(
            [measured_by(explainer.access.policy.gres, in_cluster(cluster, pod)) for pod in pods],
            row or status,
            [job for job in jobs if job.cluster == cluster],
        )
        return replace(
            found,
            status=row,
            problem=row.message if row and row.state == WITHDRAWN else found.problem,
            partitions=[replace(fit, cluster=cluster) for fit in found.partitions],
            cluster=cluster,
            unknown=explainer.access.outage if explainer.view is None else None,
        )

    async def explain(self, pods: Sequence[Pod], status: Row | None) -> Explanation:
        async def with_limits(each: Explainer) -> Explainer:
            limits, notes = await read_limits(each.access, pods, each.view)
            return replace(each, limits=limits, notes=[*each.notes, *notes])

        known = await asyncio.gather(*map(with_limits, self.by_cluster.values()))
        by_cluster = dict(zip(self.by_cluster, known, strict=True))
        return await replace(self, by_cluster=by_cluster)._explain(pods, status)

    async def _explain(self, pods: Sequence[Pod], status: Row | None) -> Explanation:
        notes: list[str] = []
        jobs = await self._pool_jobs(pods[0], notes)
        usable, barred = self._clusters(pods)
        if not (usable or barred):
            found = self._explainer("", pods).explain(pods, status, jobs)
            return replace(found, notes=[*notes, *found.notes])
        parts = [self._explain_in(name, pods, status, jobs) for name in usable]
        name = (parts[0] if parts else self._explainer("", pods).explain(pods, status, jobs)).name
        parts += [
            Explanation(name, problem=why, cluster=each, backend=self.access.clusters[each].backend)
            for each, why in barred.items()
        ]
        found = _combined(parts, status)
        return replace(found, notes=[*notes, *found.notes], pool_jobs=jobs)


async def _read_kubernetes(access: Access, stack: contextlib.AsyncExitStack) -> Cache:
    cache = Cache(access.api, access.policy.scheduler_names, access.policy.gres)
    for path in ("/api/v1/nodes", "/api/v1/pods"):  # fail now, since a cache would retry for ever
        await access.api.call("GET", path, query={"limit": "1"})
    running = asyncio.create_task(cache.run())
    stack.push_async_callback(asyncio.wait, [running])
    stack.callback(running.cancel)
    try:
        async with asyncio.timeout(_READ_SECONDS):
            await cache.synced()
    except TimeoutError:
        raise BridgeError(cache.error) from None
    return cache


def _with_nodes(access: Access, view: Overview, shared: Cache, nodes: Sequence[Node]) -> Explainer:
    """To one cluster, the pods on another's nodes are like those of another scheduler."""
    cache, elsewhere = shared.view(), {node.name for node in nodes if node.is_elsewhere}
    resolver = NeedsResolver(cache, access.policy)
    for node in nodes:
        cache.nodes.set(node.uid, node)
    for pod in shared.foreign_pods.all:
        cache.foreign_pods.set(pod.uid, pod)
    for pod in shared.pods.all:
        if pod.node not in elsewhere:
            cache.pods.set(pod.uid, in_cluster(access.cluster, pod) if pod.unbound else pod)
        elif not pod.stopped:
            cache.foreign_pods.set(pod.uid, pod.as_foreign())
    view = with_memory(view, nodes)
    snapshot = cluster_snapshot(view.inventory, cache, access.policy)
    return Explainer(access, view, [], cache, resolver, snapshot)


@contextlib.asynccontextmanager
async def explainers(access: Access) -> AsyncIterator[Explainers]:
    views = await overviews(access)
    found = {
        name: Explainer(own, views.get(name), [_NO_NODES] if name in views else [])
        for name, own in access.clusters.items()
        if name or name in views
    }
    async with contextlib.AsyncExitStack() as stack:
        shared = None
        with contextlib.suppress(BridgeError):
            shared = await _read_kubernetes(access, stack) if views else None
        if shared:
            claims = NodeClaims(access, views, shared.nodes.all)
            for name, view in views.items():
                found[name] = _with_nodes(
                    access.clusters[name], view, shared, claims.seen_from(name)
                )
        yield Explainers(access, found)
