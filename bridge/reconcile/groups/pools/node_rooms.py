"""What Slurm and kubelet have left of each node, for a pool's next job or pod."""

import math
import time
from collections.abc import Mapping

from cachetools import TTLCache

from bridge.model.backend import Backend
from bridge.model.resources import Footprint, Size
from bridge.reconcile.groups.caches.cluster import ClusterCache
from bridge.reconcile.groups.pools.sizing import NodeRoom, Pin
from bridge.reconcile.groups.pools.usage import PoolUsage

_KEPT_SECONDS = 1
_PIN_SECONDS = 10  # by then Slurm has started the job, or has given its room to another
_NOTHING = Size()


class NodeRooms:
    def __init__(self, backend: Backend, cluster: ClusterCache, usage: PoolUsage) -> None:
        self._backend = backend
        self._cluster = cluster
        self._usage = usage
        self._answers: dict[str, Mapping[str, NodeRoom]] = {}  # by a list of partitions
        self._answered_at = 0.0
        self._pins = TTLCache[str, Pin](math.inf, _PIN_SECONDS, time.monotonic)  # by group
        backend.on_group(lambda _: self._answers.clear())
        backend.nodes.on_machine(lambda _: self._answers.clear())

    def set_pin(self, group: str, pin: Pin | None) -> None:
        """So that no pool counts on the same room, until the group's job has taken its pods."""
        self._pins.pop(group, None)
        if pin:
            self._pins[group] = pin
        self._answers.clear()

    def is_pinned(self, group: str) -> bool:
        return group in self._pins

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
        for group, pin in [*self._pins.items()]:
            jobs = self._backend.jobs(group)
            if self._usage.of(group).pods or (jobs and not jobs[0].live):
                del self._pins[group]
            elif pin.node in rooms:
                size = _NOTHING if jobs and jobs[0].shares else pin.size
                rooms[pin.node] = rooms[pin.node].after(size, pin.pods)
        return rooms
