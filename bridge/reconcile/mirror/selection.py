"""Chooses the jobs to show when there are more than the cap. Pure."""

from collections import defaultdict
from collections.abc import Mapping

from bridge.model.native_job import NativeJob

Key = tuple[str, int]  # a cluster and a job's id
_Rank = tuple[int, int, Key]


def shares(counts: Mapping[str, int], cap: int) -> dict[str, int]:
    """Equal shares, so that one tenant's flood hides no other's jobs. What one leaves is shared."""
    found, left = {}, cap
    for at, (name, count) in enumerate(sorted(counts.items(), key=lambda each: each[::-1])):
        found[name] = min(count, left // (len(counts) - at))
        left -= found[name]
    return found


def _rank(job: NativeJob) -> _Rank:
    """Running jobs come first, then pending ones, each by age. Then those that ended last."""
    if not job.live:
        return 2, -(job.end_time or 0), (job.cluster, job.id)
    return int(job.is_pending), job.submit_time or 0, (job.cluster, job.id)


class Selection:
    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._namespaces: dict[Key, str] = {}
        self._ranks: dict[str, dict[Key, _Rank]] = defaultdict(dict)  # by namespace
        self._beyond: dict[str, set[Key]] = {}  # by namespace, those that the cap leaves out
        self._shares: dict[str, int] = {}
        self._changed: set[Key] = set()
        self._reordered: set[str] = set()

    def __len__(self) -> int:
        return len(self._namespaces)

    @property
    def left_out(self) -> dict[str, int]:
        return {name: len(keys) for name, keys in self._beyond.items() if keys}

    def is_unsettled(self, key: Key) -> bool:
        """It has changed since the cap was last applied."""
        return key in self._changed

    def namespace_of(self, key: Key) -> str | None:
        """None unless it is shown."""
        name = self._namespaces.get(key)
        return None if name is None or key in self._beyond.get(name, ()) else name

    def set(self, key: Key, job: NativeJob | None, namespace: str | None) -> None:
        self._changed.add(key)
        if (before := self._namespaces.pop(key, None)) is not None:
            del self._ranks[before][key]
            self._reordered.add(before)
        if job and namespace:
            self._namespaces[key], self._ranks[namespace][key] = namespace, _rank(job)
            self._reordered.add(namespace)

    def settle(self) -> list[Key]:
        """Applies the cap, and returns the jobs whose objects may have to change."""
        allowed = shares({name: len(each) for name, each in self._ranks.items()}, self._cap)
        changed, self._changed = self._changed, set()
        for name, ranks in [*self._ranks.items()]:
            if name in self._reordered or allowed[name] != self._shares.get(name):
                over = sorted(ranks.values())[allowed[name] :] if len(ranks) > allowed[name] else ()
                beyond = {key for _, _, key in over}
                changed |= beyond ^ self._beyond.get(name, set())
                self._beyond[name] = beyond
            if not ranks:
                del self._ranks[name], self._beyond[name]
        self._shares, self._reordered = allowed, set()
        return sorted(changed)
