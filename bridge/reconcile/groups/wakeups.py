"""Puts the waiting groups that a change concerns on the queue, and no others.

A group's own pods and jobs wake it directly. This is for all else that its request depends on:
nodes, other schedulers' pods, volumes and devices.
"""

import asyncio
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
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.reconcile.queue import WorkQueue
from bridge.workloads.pod_sets import topology_key

_GROUPS_AT_ONCE = 20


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
        return {
            Interest(pod.needs, partitions, in_gang, not queued, topology_key(pod))
            for pod in self.pods
        }


def _claims_named(pod: Pod) -> list[str]:
    extended = [pod.extended_claim] if pod.device_uses or pod.extended_resources else []
    claims = (*(name for name, _ in pod.volume_claims), *pod.device_claims, *extended)
    return [f"{pod.namespace}/{name}" for name in {*claims} if pod.unbound]


def _has_mounts(pod: Pod | None) -> bool:
    return bool(pod and pod.volume_claims and pod.node and not pod.stopped)


class Wakeups:
    def __init__(
        self,
        cache: Cache,
        groups: GroupIndex,
        resolver: NeedsResolver,
        queue: WorkQueue,
        review_soon: Callable[[], None],
    ) -> None:
        """`review_soon` asks for a call of `review`, which one burst of changes can share."""
        self._foreign_pods = cache.foreign_pods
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
        devices.error_listeners.append(review_soon)
        devices.selection_listeners.append(review_soon)
        volumes.claims.subscribe(self._on_claim)
        devices.claims.subscribe(self._on_claim)
        devices.claims.subscribe(self._on_device_claim)

    def note(self, snapshot: Snapshot) -> None:
        """A group is about to be decided on this snapshot."""
        key, unbound = snapshot.group.key, snapshot.group.unbound
        if unbound:
            jobs = tuple(job for job in snapshot.jobs if job.live)
            self._decided[key] = _Decided(snapshot.cluster, snapshot.outage, unbound, jobs)
        else:
            self._decided.pop(key, None)

    def forget(self, key: str) -> None:
        """The group polls, so it needs no wake-up before it is next decided."""
        self._decided.pop(key, None)

    async def review(self, cluster: ClusterSnapshot, outage: str | None) -> None:
        """Wake each group that would now be decided on something else."""
        volumes, devices = self._volumes_changed, self._devices_changed
        self._volumes_changed = self._devices_changed = False
        changes: dict[ClusterSnapshot, ClusterChange] = {}
        for number, (key, decided) in enumerate(list(self._decided.items()), 1):
            if number % _GROUPS_AT_ONCE == 0:
                await asyncio.sleep(0)  # thousands may wait, and must not hold up the loop
            if self._decided.get(key) is not decided:  # it has been decided again meanwhile
                continue
            if decided.cluster not in changes:
                changes[decided.cluster] = ClusterChange(decided.cluster, cluster)
            if (
                decided.outage != outage
                or (volumes and any(pod.volume_claims for pod in decided.pods))
                or (devices and any(pod.uses_devices for pod in decided.pods))
                or changes[decided.cluster].concerns(decided.interests())
                or self._resolver.resolve(p for p in self._groups.members(key) if p.unbound)
                != decided.pods
            ):
                self._queue.add(key, low_priority=True)
            if decided.cluster is not cluster:  # so that old snapshots do not stay in memory
                self._decided[key] = replace(decided, cluster=cluster)

    def wake_all(self) -> None:
        for key in self._decided:
            self._queue.add(key, low_priority=True)

    def _on_storage(self, before: object, after: object) -> None:
        if before != after:
            self._volumes_changed = True
            self._review_soon()

    def _on_devices(self, before: object, after: object) -> None:
        if before != after:
            self._devices_changed = True
            self._review_soon()

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if _has_mounts(before) != _has_mounts(after):
            self._review_soon()  # another may wait for a claim that serves one pod

    def _on_device_claim(self, before: DeviceClaim | None, after: DeviceClaim | None) -> None:
        """Devices that another scheduler's pod holds make their node unusable."""
        users = (uid for claim in (before, after) if claim for uid in claim.reserved_for)
        if any(map(self._foreign_pods.get, users)):
            self._on_devices(before, after)

    def _on_claim(self, *versions: DeviceClaim | VolumeClaim | None) -> None:
        for claim in filter(None, versions):
            for pod in self._naming(f"{claim.namespace}/{claim.name}"):
                self._queue.add(self._groups.key_of(pod))
