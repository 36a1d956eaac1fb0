"""Puts the waiting groups that a change concerns on the queue, and no others.

A group's own pods and jobs wake it directly. This is for all else that its request depends on:
nodes, other schedulers' pods, volumes and devices.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from bridge.k8s.cache import Cache
from bridge.model.devices import DeviceClaim
from bridge.model.job import Job
from bridge.model.pod import Pod
from bridge.model.storage import VolumeClaim
from bridge.placement.changes import ClusterChange, Interest
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.resolver import Resolver
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.queue import WorkQueue


@dataclass(frozen=True, slots=True)
class _Decided:
    """What a waiting group was last decided on."""

    cluster: ClusterSnapshot
    outage: str | None
    pods: tuple[Pod, ...]  # the unbound ones
    jobs: tuple[Job, ...]

    def interests(self) -> set[Interest]:
        """While pods only wait in Slurm's queue, other partitions do not matter to them."""
        queued = all(pod.job_ref and pod.job_ref.queue for pod in self.pods)
        partitions = frozenset(p for job in self.jobs if queued for p in job.meta.partitions)
        in_gang = len(self.pods) > 1
        return {Interest(pod.needs, partitions, in_gang, not queued) for pod in self.pods}


def _claims_named(pod: Pod) -> list[str]:
    extended = [pod.extended_claim] if pod.device_uses else []
    claims = (*(name for name, _ in pod.volume_claims), *pod.device_claims, *extended)
    return [f"{pod.namespace}/{name}" for name in {*claims} if pod.unbound]


class Wakeups:
    def __init__(
        self,
        cache: Cache,
        groups: GroupIndex,
        resolver: Resolver,
        queue: WorkQueue,
        review_soon: Callable[[], None],
    ) -> None:
        """`review_soon` asks for a call of `review`, which one burst of changes can share."""
        self._groups = groups
        self._resolver = resolver
        self._queue = queue
        self._review_soon = review_soon
        self._decided: dict[str, _Decided] = {}
        self._volumes_changed = self._devices_changed = False
        self._naming = cache.pods.multi_index(_claims_named)
        volumes, devices = cache.volumes, cache.devices
        volumes.volumes.subscribe(self._on_storage)
        volumes.classes.subscribe(self._on_storage)
        volumes.csi_nodes.subscribe(self._on_storage)
        devices.slices.subscribe(self._on_devices)
        devices.classes.subscribe(self._on_devices)
        for pods in (cache.pods, cache.foreign_pods):
            pods.subscribe(self._on_pod)
        volumes.informers.listeners.append(review_soon)
        devices.informers.listeners.append(review_soon)
        volumes.claims.subscribe(self._on_claim)
        devices.claims.subscribe(self._on_claim)

    def note(self, snapshot: Snapshot) -> None:
        """A group is about to be decided on this snapshot."""
        key, unbound = snapshot.group.key, snapshot.group.unbound
        if unbound:
            jobs = tuple(job for job in snapshot.jobs if job.live)
            self._decided[key] = _Decided(snapshot.cluster, snapshot.outage, unbound, jobs)
        else:
            self._decided.pop(key, None)

    def review(self, cluster: ClusterSnapshot, outage: str | None) -> None:
        changes: dict[ClusterSnapshot, ClusterChange] = {}
        for key, decided in self._decided.items():
            if decided.cluster not in changes:
                changes[decided.cluster] = ClusterChange(decided.cluster, cluster)
            if (
                decided.outage != outage
                or self._pods_changed(key, decided)
                or changes[decided.cluster].concerns(decided.interests())
            ):
                self._queue.add(key, low_priority=True)
            if decided.cluster is not cluster:  # so that old snapshots do not stay in memory
                self._decided[key] = replace(decided, cluster=cluster)
        self._volumes_changed = self._devices_changed = False

    def _pods_changed(self, key: str, decided: _Decided) -> bool:
        if self._volumes_changed and any(pod.volume_claims for pod in decided.pods):
            return True
        if self._devices_changed and any(pod.uses_devices for pod in decided.pods):
            return True
        unbound = (pod for pod in self._groups.members(key) if pod.unbound)
        return self._resolver.resolve(unbound) != decided.pods

    def _on_storage(self, before: object, after: object) -> None:
        if before != after:
            self._volumes_changed = True
            self._review_soon()

    def _on_devices(self, before: object, after: object) -> None:
        if before != after:
            self._devices_changed = True
            self._review_soon()

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if before and before.volume_claims and before.node and (after is None or after.stopped):
            self._review_soon()  # another may wait for a claim that serves one pod

    def _on_claim(self, *versions: DeviceClaim | VolumeClaim | None) -> None:
        for claim in filter(None, versions):
            for pod in self._naming(f"{claim.namespace}/{claim.name}"):
                self._queue.add(self._groups.key_of(pod))
