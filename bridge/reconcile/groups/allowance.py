"""The cap on our job records in Slurm, so that a flood of pods leaves room for sbatch."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from bridge.model.allocator import Allocator
from bridge.observe import metrics

_SLURM_DEFAULT = 10_000  # MaxJobCount


class Allowance:
    """Over the cap, groups wait. Each free record goes to the namespace that has fewest."""

    def __init__(self, slurm: Allocator, cap: int | None) -> None:
        self._slurm = slurm
        self._cap = cap
        self._waiting: dict[str, dict[str, None]] = {}  # by namespace, the keys in their order
        self._granted: dict[str, str] = {}  # the namespace, by key
        self._in_flight = 0

    @property
    def _free(self) -> int:
        inventory = self._slurm.fleet.inventory
        cap = self._cap or ((inventory and inventory.max_jobs) or _SLURM_DEFAULT) // 2
        return cap - self._slurm.records - self._in_flight - len(self._granted)

    def admits(self, key: str) -> bool:
        return key in self._granted or (not self._waiting and self._free > 0)

    def enqueue(self, key: str, namespace: str) -> None:
        self._waiting.setdefault(namespace, {})[key] = None

    def withdraw(self, key: str) -> None:
        """The group's turn has ended, and it did not ask to wait."""
        self._granted.pop(key, None)
        for namespace in [name for name, keys in self._waiting.items() if key in keys]:
            del self._waiting[namespace][key]
            if not self._waiting[namespace]:
                del self._waiting[namespace]

    @contextmanager
    def spending(self, key: str) -> Iterator[None]:
        self._granted.pop(key, None)
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1

    def grant(self) -> list[str]:
        """The keys whose turn has come."""
        keys = []
        if self._waiting and self._free > 0:
            members = (job.claim.members for job in self._slurm.every_job)
            held = Counter(
                (*(each[0].namespace for each in members if each), *self._granted.values())
            )
            while self._waiting and self._free > 0:
                namespace = min(self._waiting, key=held.__getitem__)
                keys.append(key := next(iter(self._waiting[namespace])))
                self.withdraw(key)
                self._granted[key] = namespace
                held[namespace] += 1
        metrics.GROUPS_OVER_CAP.set(sum(map(len, self._waiting.values())))
        return keys

    @property
    def has_queue(self) -> bool:
        return bool(self._waiting)
