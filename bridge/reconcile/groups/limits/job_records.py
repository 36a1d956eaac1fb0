"""The limit on our job records in Slurm, so that a flood of pods leaves room for sbatch."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from bridge.model.backend import Backend
from bridge.model.policy import Policy
from bridge.model.reservation import JobRecord, Reservation
from bridge.observe import metrics
from bridge.reconcile.reservations import Reservations

_SPARE = 10  # one record in so many


class JobRecordLimit:
    """At the limit, groups wait. Each free record goes to the namespace that has fewest.

    The last tenth is spare, for the namespaces that hold fewer records than are free.
    """

    def __init__(self, policy: Policy, backend: Backend, reservations: Reservations) -> None:
        self._policy = policy
        self._backend = backend
        self._reservations = reservations
        self._queues: dict[str, OrderedDict[str, None]] = {}  # by namespace, the keys in order
        self._waiting: dict[str, str] = {}  # the namespace, by key
        self._records: dict[str, list[str]] = {}  # the namespace of each record, by key
        self._counts: Counter[str] = Counter()  # of records, by namespace
        self._fewest = 0  # held by a namespace that waits, as of the last grant or arrival
        backend.on_group(self._recount)

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)

    def admits(self, key: str, namespace: str) -> bool:
        if self._reservations.held_by(key):
            return True
        ahead = namespace not in self._queues and self._held(namespace) < self._fewest
        return (ahead or not self._queues) and self._has_room(namespace)

    def enqueue(self, key: str, namespace: str) -> None:
        held = self._held(namespace)
        self._fewest = min(self._fewest, held) if self._queues else held
        self._waiting[key] = namespace
        self._queues.setdefault(namespace, OrderedDict())[key] = None

    def withdraw(self, key: str) -> None:
        """The group neither waits for a record any more, nor needs one that it was granted."""
        for reservation in list(self._reservations.held_by(key)):
            self._reservations.unreserve(reservation)
        if (namespace := self._waiting.pop(key, None)) is not None:
            del self._queues[namespace][key]
            if not self._queues[namespace]:
                del self._queues[namespace]

    @contextmanager
    def spending(self, key: str, namespace: str) -> Iterator[None]:
        """Hold a record while a request is on its way."""
        self._reserve(key, namespace)
        try:
            yield
        finally:
            self.withdraw(key)

    def grant(self) -> list[str]:
        """The keys whose turn has come."""
        keys = []
        heap = [(self._held(name), at, name) for at, name in enumerate(self._queues)]
        heapq.heapify(heap)
        while heap and self._has_room(heap[0][2]):
            _, at, namespace = heapq.heappop(heap)
            keys.append(key := next(iter(self._queues[namespace])))
            self._reserve(key, namespace)
            if namespace in self._queues:
                heapq.heappush(heap, (self._held(namespace), at, namespace))
        self._fewest = heap[0][0] if heap else 0
        metrics.GROUPS_OVER_CAP.set(len(self._waiting))
        return keys

    def _reserve(self, key: str, namespace: str) -> None:
        self.withdraw(key)
        self._reservations.reserve(Reservation(key, JobRecord(namespace)))

    def _held(self, namespace: str) -> int:
        return self._counts[namespace] + len(self._reservations.of(JobRecord(namespace)))

    def _has_room(self, namespace: str) -> bool:
        limit = self._policy.record_cap(self._backend.nodes.inventory)
        free = limit - self._backend.records - self._reservations.count(JobRecord)
        return free > min(limit // _SPARE, self._held(namespace))

    def _recount(self, key: str) -> None:
        for namespace in self._records.pop(key, ()):
            self._counts[namespace] -= 1
            if not self._counts[namespace]:
                del self._counts[namespace]
        for job in self._backend.jobs(key):
            for member in job.meta.members[:1]:
                self._records.setdefault(key, []).append(member.namespace)
                self._counts[member.namespace] += 1
