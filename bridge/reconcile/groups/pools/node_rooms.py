"""What Slurm and kubelet have left of each node, for a pool's next job or pod."""

import time
from collections.abc import Mapping

from bridge.model.backend import Backend
from bridge.model.resources import Footprint, Size
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.pools.sizing import NodeRoom
from bridge.reconcile.groups.pools.usage import PoolUsage

_KEPT_SECONDS = 1
_NOTHING = Size()


class NodeRooms:
    def __init__(self, backend: Backend, cluster: ClusterCache, usage: PoolUsage) -> None:
        self._backend = backend
        self._cluster = cluster
        self._usage = usage
        self._answers: dict[str, Mapping[str, NodeRoom]] = {}  # by a list of partitions
        self._answered_at = 0.0
        backend.on_group(lambda _: self._answers.clear())
        backend.nodes.on_machine(lambda _: self._answers.clear())

    def in_kubelet(self, name: str) -> Footprint:
        """Of a node that Kubernetes has."""
        info = self._cluster.current().info(name)
        return info.room.footprint - self._usage.on_node(name, info.node.name)

    def of(self, partition: str) -> Mapping[str, NodeRoom]:
        """Many pools may ask at once, and the answer is only advice, so it may be a moment old."""
        if (now := time.monotonic()) > self._answered_at + _KEPT_SECONDS:
            self._answers, self._answered_at = {}, now
        if partition not in self._answers:
            self._answers[partition] = self._work_out(partition.split(","))
        return self._answers[partition]

    def _work_out(self, partitions: list[str]) -> dict[str, NodeRoom]:
        cluster, ours, rooms = self._cluster.current(), self._backend.usage, {}
        for name, machine in cluster.inventory.machines.items():
            status = self._backend.nodes.status(name)
            if status and machine.serves(partitions) and cluster.kube_node(name):
                rooms[name] = NodeRoom(
                    machine,
                    free=(machine.size - status.native - ours.get(name, _NOTHING)) | _NOTHING,
                    has_native_jobs=status.native.cpus > 0,
                    kubelet=self.in_kubelet(name),
                    allocatable=cluster.room(name).footprint,
                )
        return rooms
