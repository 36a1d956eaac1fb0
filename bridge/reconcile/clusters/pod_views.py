"""Shows each cluster the pods, as if it were the only cluster."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from bridge.k8s.cache import Cache
from bridge.model.cluster_status import measured_by, seen_from, statuses_of
from bridge.model.gres import GresTable
from bridge.model.pod import Pod

_LEAVING = ("slurm-bridge/other-cluster",)


def _absent(pod: Pod) -> Pod:
    """It runs nothing here, so any job that the cluster has for it is released."""
    return Pod(namespace=pod.namespace, name=pod.name, uid=pod.uid, stopped=True)


class PodViews:
    """A pod is absent from a cluster only if its record names no job there."""

    def __init__(
        self,
        cache: Cache,
        views: Mapping[str, Cache],
        tables: Mapping[str, GresTable],  # of the clusters whose own differs from the shared one
        cluster_of_node: Callable[[str | None], str | None],
    ) -> None:
        self._views = views
        self._tables = tables
        self._cluster_of_node = cluster_of_node
        cache.foreign_pods.subscribe(self._on_foreign_pod)

    def _on_foreign_pod(self, before: Pod | None, after: Pod | None) -> None:
        for view in self._views.values() if (pod := after or before) else ():
            view.foreign_pods.set(pod.uid if pod else "", after)

    def is_unknown(self, pod: Pod) -> bool:
        """Its record cannot be read, or names a cluster that the bridge does not serve."""
        ref = pod.job_ref
        return bool(pod.unreadable_record or (ref and ref.cluster not in self._views))

    def _seen_from(self, cluster: str, pod: Pod, opened: Collection[str]) -> Pod | None:
        if self.is_unknown(pod):
            return pod  # so each of them leaves its group alone
        if pod.job_ref and pod.stage == "granted":
            counts_in_gang = pod.stopped and pod.workload.gang
            return pod if pod.job_ref.cluster == cluster or counts_in_gang else None
        if pod.node:  # someone else has bound it
            host = self._cluster_of_node(pod.node) or next(iter(self._views))
            return seen_from(cluster, pod) if cluster == host else None
        if cluster in opened:
            return seen_from(cluster, pod)
        status = statuses_of(pod).get(cluster)
        if status is None or status.withdrawn or pod.done:
            return None
        # Behind a gate, it has its status erased before its job is cancelled. Or else that cancel
        # could later be taken for a person's.
        return replace(seen_from(cluster, pod), gates=_LEAVING)

    def show(self, pod: Pod, opened: Collection[str]) -> None:
        """`opened` are the clusters in which it should have a job, if it waits."""
        for cluster, view in self._views.items():
            seen = self._seen_from(cluster, pod, opened)
            foreign = pod.as_foreign() if not seen and pod.node and not pod.stopped else None
            if foreign != view.foreign_pods.get(pod.uid):
                view.foreign_pods.set(pod.uid, foreign)
            if seen:
                table = self._tables.get(cluster)
                view.pods.set(pod.uid, measured_by(table, seen) if table else seen)
            elif (absent := _absent(pod)) != view.pods.get(pod.uid):
                view.pods.set(pod.uid, absent)

    def hide(self, uid: str) -> None:
        for view in self._views.values():
            view.pods.set(uid, None)
            if view.foreign_pods.get(uid):
                view.foreign_pods.set(uid, None)
