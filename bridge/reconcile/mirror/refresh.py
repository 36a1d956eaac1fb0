"""Chooses the jobs to read again, since Slurm announces no change of a reason, a name or a limit.

Its state list has only states, and `update_time` is one time for all jobs, after which it sends
them all. So a few jobs that are likely to change are read often, and the rest in rotation.
"""

import heapq
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from bridge.model.native_job import NativeJob
from bridge.reconcile.mirror.selection import shares
from bridge.reconcile.mirror.timers import Timers

_SECONDS = 5  # at least, between two reads of a job
_LARGE_JOB_FACTOR = 20  # an array is refreshed no sooner than so many times its read's duration
_RECENT, _LIKELY = 15, 25  # at five reads a second, each has its turn every 8 seconds
_CHOICE_SECONDS = 3
_MAX_MISSES = 5


def likely_to_change(pending: Iterable[NativeJob], count: int) -> list[int]:
    """The head of each partition's queue, and the newest jobs that are held or have no reason."""
    groups = defaultdict[str, list[tuple[int, int, int]]](list)
    for job in pending:
        if job.reason in ("Resources", "Priority"):
            rank = (job.reason != "Resources", -job.priority, job.id)
            groups[f"head of {job.partition}"].append(rank)
        elif not job.reason or job.reason.startswith("JobHeld"):
            groups["held" if job.reason else "new"].append((0, -job.id, job.id))
    allowed = shares({name: len(each) for name, each in groups.items()}, count)
    return [
        rank[2] for name, each in allowed.items() for rank in heapq.nsmallest(each, groups[name])
    ]


@dataclass(slots=True)
class _Search:
    """One job has lost its reason. These had the same, and the most alike come first."""

    ids: deque[int]
    misses: int = 0


class Refresh:
    def __init__(self, jobs: Mapping[int, NativeJob], is_shown: Callable[[int], bool]) -> None:
        self._jobs, self._is_shown = jobs, is_shown
        self._timers = Timers()
        self._recent = deque[int](maxlen=_RECENT)  # the pending jobs that came or changed last
        self._likely: list[int] = []
        self._chosen_at, self._is_outdated = float("-inf"), False
        self._searches: dict[str, _Search] = {}  # by the former reason

    def add(self, job_id: int) -> None:
        """It is shown, and may not have been before."""
        self._is_outdated = True
        if job_id not in self._timers:
            self._timers.set(job_id, _SECONDS)

    def note_read(self, job: NativeJob, before: NativeJob | None, took: float) -> None:
        self._timers.set(job.id, max(_SECONDS, _LARGE_JOB_FACTOR * took))
        if not job.is_pending or job == before:
            return
        if job.id not in self._recent:
            self._recent.append(job.id)
        # Only the head of a queue has the reason Resources, and it changes with each start.
        if before and before.is_pending and job.reason not in (before.reason, "Resources"):
            self._search(before)

    def _waits(self, job: NativeJob) -> bool:
        return job.is_pending and self._is_shown(job.id)

    def _search(self, found: NativeJob) -> None:
        """A pass of the scheduler, a hold or a partition's fault often changes many at once."""
        if search := self._searches.get(found.reason):
            search.misses = 0
            return
        alike = sorted(
            (
                job.user != found.user,
                job.partition != found.partition,
                abs(job.id - found.id),
                job.id,
            )
            for job in self._jobs.values()
            if job.reason == found.reason and job is not found and self._waits(job)
        )
        self._searches[found.reason] = _Search(deque(each[-1] for each in alike))

    def next_alike(self) -> int | None:
        """A search ends once a few reads in a row have found nothing."""
        for reason, search in [*self._searches.items()]:
            while search.ids and search.misses < _MAX_MISSES:
                if (job := self._jobs.get(search.ids.popleft())) and job.reason == reason:
                    search.misses += 1
                    return job.id
            del self._searches[reason]
        return None

    def _needs_reads(self, job_id: int) -> bool:
        return bool((job := self._jobs.get(job_id)) and job.live and self._is_shown(job_id))

    def next_likely(self) -> int | None:
        self._is_outdated |= not all(map(self._needs_reads, self._likely))
        if self._is_outdated and time.monotonic() > self._chosen_at + _CHOICE_SECONDS:
            self._likely = likely_to_change(filter(self._waits, self._jobs.values()), _LIKELY)
            self._chosen_at, self._is_outdated = time.monotonic(), False
        return self._timers.pop_among(filter(self._needs_reads, (*self._recent, *self._likely)))

    def next_in_rotation(self) -> int | None:
        return next(filter(self._needs_reads, iter(self._timers.pop, None)), None)
