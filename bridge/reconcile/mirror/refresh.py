"""Chooses a few pending jobs to read often, for when the search for edits is slow.

Slurm announces no change of a reason or a hold, and these jobs are the most likely to have one.
"""

import heapq
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping

from cachetools import LRUCache

from bridge.model.native_job import NativeJob
from bridge.reconcile.mirror.selection import shares

_SECONDS = 8  # between two reads of a job
_RECENT, _LIKELY = 15, 25  # which makes five reads a second
_CHOICE_SECONDS = 3
_REMEMBERED = 1000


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


class Refresh:
    def __init__(self, jobs: Mapping[int, NativeJob], is_shown: Callable[[int], bool]) -> None:
        self._jobs, self._is_shown = jobs, is_shown
        self._due_at = LRUCache[int, float](_REMEMBERED)
        self._recent = deque[int](maxlen=_RECENT)  # the pending jobs that came or changed last
        self._likely: list[int] = []
        self._chosen_at, self._is_outdated = float("-inf"), False

    def note_shown(self) -> None:
        """A job is shown, and may not have been before."""
        self._is_outdated = True

    def note_read(self, job: NativeJob, before: NativeJob | None) -> None:
        if job.is_pending and job != before and job.id not in self._recent:
            self._recent.append(job.id)
        self._due_at[job.id] = time.monotonic() + _SECONDS

    def _waits(self, job_id: int) -> bool:
        return bool((job := self._jobs.get(job_id)) and job.is_pending and self._is_shown(job_id))

    def next(self) -> int | None:
        now = time.monotonic()
        self._is_outdated |= not all(map(self._waits, self._likely))
        if self._is_outdated and now > self._chosen_at + _CHOICE_SECONDS:
            waiting = (job for job in self._jobs.values() if self._waits(job.id))
            self._likely = likely_to_change(waiting, _LIKELY)
            self._chosen_at, self._is_outdated = now, False
        chosen = filter(self._waits, (*self._recent, *self._likely))
        due_at, job_id = min(
            ((self._due_at.get(each, 0), each) for each in chosen), default=(0, None)
        )
        if job_id is None or due_at > now:
            return None
        self._due_at[job_id] = now + _SECONDS  # its read may fail, or be put off
        return job_id
