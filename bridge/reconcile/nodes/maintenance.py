"""Judges whether a node is safe to turn off, and tells its pods of a maintenance reservation."""

import time
from collections.abc import Callable

from bridge.k8s.cache import Cache
from bridge.k8s.events import Events
from bridge.model.backend import Backend
from bridge.model.inventory import Machine
from bridge.model.maintenance import Verdict, is_out_of_service, verdict_on
from bridge.model.node import Node
from bridge.model.reasons.maintenance import MaintenanceAhead
from bridge.reconcile.nodes.decide import NodeSnapshot

# Events expire after an hour, so there is a new one at each of these times before the start.
_REMINDERS = ((0, "has begun"), (3600, "begins within an hour"), (86400, "begins within a day"))


class NodeMaintenance:
    def __init__(
        self, backend: Backend, cache: Cache, events: Events, wake: Callable[[str], None]
    ) -> None:
        """`wake` takes Slurm's name for a node whose verdict may have changed."""
        self._backend = backend
        self._cache = cache
        self._events = events
        self._wake = wake
        self._held: dict[str, set[str]] = {}  # the nodes that are out of service, by a job's group
        backend.on_group(self._on_group)

    def _on_group(self, key: str) -> None:
        for name in self._held.pop(key, ()):
            self._wake(name)

    def concerns(self, node: Node, machine: Machine | None) -> bool:
        """A pod that comes or goes there changes the verdict, or is to be told."""
        status = self._backend.nodes.status(node.slurm_name)
        return is_out_of_service(node, machine) or bool(status and status.maintenance)

    def verdict(self, node: Node, snapshot: NodeSnapshot) -> Verdict | None:
        if not is_out_of_service(node, snapshot.machine):
            return None
        name, cache = node.slurm_name, self._cache
        pods = [*cache.pods_on(node.name), *cache.foreign_pods_on(node.name)]
        every = self._backend.all_jobs if name in self._backend.usage else ()
        jobs = [job for job in every if job.live and name in job.shares]
        for job in jobs:
            self._held.setdefault(job.meta.group, set()).add(name)
        return verdict_on(node, snapshot.machine, snapshot.status, pods, jobs)

    def notify_pods(self, snapshot: NodeSnapshot) -> float | None:
        """Returns the seconds until they are to be reminded."""
        node, status = snapshot.node, snapshot.status
        if not (node and status and (due := status.maintenance)):
            return None
        left = due.start - time.time()
        stage = next((text for seconds, text in _REMINDERS if left <= seconds), "is planned")
        event = MaintenanceAhead(node.name, due, stage)
        for pod in self._cache.pods_on(node.name):
            if pod.active and pod.job_ref and (pod.job_ref.ends_at or float("inf")) > due.start:
                self._events.emit(pod, event.reason, str(event), warning=event.warning)
        return min((left - seconds for seconds, _ in _REMINDERS if left > seconds), default=None)
