"""What this process has promised, and the caches do not show yet.

Many groups are decided at once, so each promise is recorded before the first await of the write
that keeps it. There is one rule for its end: a reservation lasts until that write has been
answered, or until its deadline if it has one. None outlasts the process, and none needs to.

Job records, conflicts and expected nodes are looked up here. Room and devices are also assumed in
the pod and claim caches, where every index sees them, and this table takes that back on a failure.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection

from bridge.model.reservation import Reservation, Subject


class Reservations:
    def __init__(self) -> None:
        self._undo: dict[Reservation, Callable[[], None] | None] = {}
        self._by_subject: dict[Subject, set[Reservation]] = defaultdict(set)
        self._by_holder: dict[str, set[Reservation]] = defaultdict(set)
        self._by_kind: dict[type, set[Reservation]] = defaultdict(set)

    def reserve(self, reservation: Reservation, undo: Callable[[], None] | None = None) -> None:
        """If a cache assumes the outcome too, `undo` takes that back."""
        self._by_kind[type(reservation.subject)].add(reservation)
        self._undo[reservation] = undo
        self._by_subject[reservation.subject].add(reservation)
        self._by_holder[reservation.holder].add(reservation)
        if reservation.deadline < math.inf:
            seconds = reservation.deadline - time.monotonic()
            asyncio.get_running_loop().call_later(seconds, self.unreserve, reservation)

    def confirm(self, reservation: Reservation) -> None:
        """The write has succeeded, so what a cache assumed stays there until the watch agrees."""
        if reservation not in self._undo:
            return
        del self._undo[reservation]
        self._by_kind[type(reservation.subject)].remove(reservation)
        self._by_subject[reservation.subject].remove(reservation)
        if not self._by_subject[reservation.subject]:
            del self._by_subject[reservation.subject]
        self._by_holder[reservation.holder].remove(reservation)
        if not self._by_holder[reservation.holder]:
            del self._by_holder[reservation.holder]

    def unreserve(self, reservation: Reservation) -> None:
        """Take the promise back, unless it has been confirmed."""
        undo = self._undo.get(reservation)
        self.confirm(reservation)
        if undo:
            undo()

    def of(self, subject: Subject) -> Collection[Reservation]:
        return self._by_subject.get(subject, ())

    def held_by(self, holder: str) -> Collection[Reservation]:
        return self._by_holder.get(holder, ())

    def count(self, kind: type[Subject]) -> int:
        return len(self._by_kind[kind])

    def all(self, kind: type[Subject]) -> Collection[Reservation]:
        return self._by_kind[kind]
