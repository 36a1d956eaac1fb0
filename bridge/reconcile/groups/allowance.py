"""The cap on our job records in Slurm, so that a flood of pods leaves room for sbatch."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from bridge.model.backend import Backend
from bridge.model.policy import record_cap
from bridge.observe import metrics

_RESERVE = 10  # one record in so many


class Allowance:
    """Over the cap, groups wait. Each free record goes to the namespace that has fewest.

    The last tenth is a reserve, for the namespaces that hold fewer records than are free.
    """

    def __init__(self, slurm: Backend, cap: int | None) -> None:
        self._slurm = slurm
        self._setting = cap
        self._lines: dict[str, OrderedDict[str, None]] = {}  # by namespace, the keys in their order
        self._waiting: dict[str, str] = {}  # the namespace, by key
        self._granted: dict[str, str] = {}  # likewise
        self._records: dict[str, list[str]] = {}  # the namespace of each record, by key
        self._held: Counter[str] = Counter()  # by namespace: records, grants and requests in flight
        self._fewest = 0  # held by a namespace that waits, as of the last grant or arrival
        self._in_flight = 0
        slurm.on_group(self._recount)

    def _count(self, namespace: str, step: int) -> None:
        self._held[namespace] += step
        if not self._held[namespace]:
            del self._held[namespace]

    def _recount(self, key: str) -> None:
        for namespace in self._records.pop(key, ()):
            self._count(namespace, -1)
        for job in self._slurm.jobs(key):
            for member in job.meta.members[:1]:
                self._records.setdefault(key, []).append(member.namespace)
                self._count(member.namespace, 1)

    def _has_room(self, namespace: str) -> bool:
        cap = self._setting or record_cap(self._slurm.nodes.inventory)
        free = cap - self._slurm.records - self._in_flight - len(self._granted)
        return free > min(cap // _RESERVE, self._held[namespace])

    def admits(self, key: str, namespace: str) -> bool:
        ahead = namespace not in self._lines and self._held[namespace] < self._fewest
        return key in self._granted or ((ahead or not self._lines) and self._has_room(namespace))

    def enqueue(self, key: str, namespace: str) -> None:
        held = self._held[namespace]
        self._fewest = min(self._fewest, held) if self._lines else held
        self._waiting[key] = namespace
        self._lines.setdefault(namespace, OrderedDict())[key] = None

    def withdraw(self, key: str) -> None:
        """The group's turn has ended, and it did not ask to wait."""
        if (namespace := self._granted.pop(key, None)) is not None:
            self._count(namespace, -1)
        if (namespace := self._waiting.pop(key, None)) is not None:
            del self._lines[namespace][key]
            if not self._lines[namespace]:
                del self._lines[namespace]

    @contextmanager
    def spending(self, key: str, namespace: str) -> Iterator[None]:
        self.withdraw(key)
        self._in_flight += 1
        self._count(namespace, 1)
        try:
            yield
        finally:
            self._in_flight -= 1
            self._count(namespace, -1)

    def grant(self) -> list[str]:
        """The keys whose turn has come."""
        keys = []
        heap = [(self._held[name], at, name) for at, name in enumerate(self._lines)]
        heapq.heapify(heap)
        while heap and self._has_room(heap[0][2]):
            _, at, namespace = heapq.heappop(heap)
            keys.append(key := next(iter(self._lines[namespace])))
            self.withdraw(key)
            self._granted[key] = namespace
            self._count(namespace, 1)
            if namespace in self._lines:
                heapq.heappush(heap, (self._held[namespace], at, namespace))
        self._fewest = heap[0][0] if heap else 0
        metrics.GROUPS_OVER_CAP.set(len(self._waiting))
        return keys

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)
