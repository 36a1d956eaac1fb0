"""Chooses which job to read next, since the state list shows no reason, start or end time."""

import heapq

from bridge.model.job import Job, Phase
from bridge.observe import metrics

_PENDING = (1, 10)  # seconds: soon after a change, and then less often
_RUNNING = 60
_TIMED = 10
_NO_KILL = 5  # such a job's loss of a node shows in no list
_PREEMPTIBLE = 0.9


class RefreshSchedule:
    def __init__(self) -> None:
        self._due: dict[int, float] = {}
        self._changed_at: dict[int, float] = {}
        # An entry counts while it agrees with `_due`. New jobs have a heap of their own, so that
        # thousands of old ones do not keep them from their first reason.
        self._new: list[tuple[float, int]] = []
        self._old: list[tuple[float, int]] = []
        self._preemptible: dict[
            int, float
        ] = {}  # to preemption; by when last asked, the oldest first
        self._turn = 0

    def drop(self, job_id: int) -> None:
        for table in (self._due, self._changed_at, self._preemptible):
            table.pop(job_id, None)

    def note(self, job: Job, asked_at: float, *, changed: bool = False) -> None:
        if not job.live:
            self.drop(job.id)
            return
        pending = job.phase is not Phase.RUNNING
        is_new = pending and not job.reason and job.id not in self._due
        if changed:
            self._changed_at[job.id] = asked_at
        # A time limit can be changed. While there are few jobs, that is worth a read a second.
        running = min(max(len(self._due), _TIMED), _RUNNING) if job.end_time else _RUNNING
        running = _NO_KILL if job.meta.no_kill else running
        soonest, latest = _PENDING if pending else (running, running)
        steady_for = asked_at - self._changed_at.get(job.id, asked_at)
        due = self._due[job.id] = asked_at + min(latest, max(soonest, steady_for))
        heapq.heappush(self._new if is_new else self._old, (due, job.id))
        self._preemptible.pop(job.id, None)
        if job.preemptible and not pending:
            self._preemptible[job.id] = asked_at

    def _first(self, heap: list[tuple[float, int]], now: float) -> int | None:
        if len(heap) > 4 * len(self._due):
            heap[:] = sorted(each for each in heap if self._due.get(each[1]) == each[0])
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][1] if heap and heap[0][0] <= now else None

    def next(self, now: float) -> int | None:
        """A preemption shows in no list, so the preemptible jobs get four reads in five."""
        self._turn += 1
        heaps = (self._new, self._old) if self._turn % 2 else (self._old, self._new)
        overdue = self._first(heaps[0], now) or self._first(heaps[1], now)
        oldest, asked_at = next(iter(self._preemptible.items()), (None, now))
        metrics.PREEMPTION_ROUND.set(now - asked_at)
        is_due = now - asked_at >= _PREEMPTIBLE and (self._turn % 5 or overdue is None)
        return oldest if is_due else overdue
