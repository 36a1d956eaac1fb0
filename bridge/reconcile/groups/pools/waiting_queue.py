"""The pods that wait in one pool, in their order, sorted by kind."""

import heapq
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from bridge.model.pool import Waiter
from bridge.model.reasons.base import WaitReason


@dataclass(slots=True)
class Turn:
    key: str  # of the pod's group
    waiter: Waiter
    kind: Hashable
    number: int
    since: float  # monotonic
    reason: WaitReason | None = None
    preferred: frozenset[str] | None = None  # free nodes that are better than any job's


def in_order(kinds: Iterable[Iterable[Turn]]) -> Iterator[Turn]:
    return heapq.merge(*kinds, key=lambda turn: turn.number)


class WaitingQueue:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, OrderedDict[str, Turn]] = {}
        self._numbers = count()

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def add(self, key: str, waiter: Waiter, now: float, earlier: Turn | None) -> Turn:
        """A pod keeps its turn as long as it stays of the same kind."""
        kind = waiter.kind
        if earlier and earlier.kind == kind:
            earlier.waiter = waiter
            return earlier
        turn = Turn(key, waiter, kind, next(self._numbers), now)
        if earlier:
            self.remove(earlier)
            turn.since, turn.reason = earlier.since, earlier.reason
        self._kinds.setdefault(kind, OrderedDict())[key] = turn
        return turn

    def remove(self, turn: Turn) -> None:
        del (turns := self._kinds[turn.kind])[turn.key]
        if not turns:
            del self._kinds[turn.kind]

    def first_of(self, kind: Hashable) -> Turn | None:
        return next(iter(self._kinds.get(kind, {}).values()), None)

    def all_of(self, kind: Hashable) -> Iterable[Turn]:
        return self._kinds[kind].values()

    def firsts(self) -> list[Turn]:
        """The first of each kind, in their order."""
        firsts = (next(iter(turns.values())) for turns in self._kinds.values())
        return sorted(firsts, key=lambda turn: turn.number)

    def __iter__(self) -> Iterator[Turn]:
        return in_order(turns.values() for turns in self._kinds.values())
