"""Which of a pool's jobs can take a pod, and which of them it prefers. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.model.job import Job, Phase
from bridge.model.pool import Waiter
from bridge.model.resources import Footprint

_MAX_PASSED = 20  # so that filling a job does not cost a pass over all who wait
_NEW_SECONDS = 30  # for so long, a job that has just a pod's time limit counts as having all of it


@dataclass(frozen=True, slots=True)
class PoolJob:
    job: Job
    room: Footprint  # what Slurm has granted; nothing while the job is pending
    used: Footprint

    @property
    def node(self) -> str:
        return next(iter(self.job.shares), "")

    @property
    def free(self) -> Footprint:
        return self.room - self.used

    @property
    def fullness(self) -> tuple[float, int]:
        """New pods go to the fullest job, so that the others drain."""
        return self.used.millicores / (self.room.millicores or 1), -self.job.id


def first_fit(
    waiters: Sequence[Waiter], room: Footprint, kubelet: Footprint | None = None
) -> tuple[list[Waiter], list[Waiter]]:
    """Those that the room takes, in their order, and the rest."""
    taken, rest = list[Waiter](), list[Waiter]()
    for at, each in enumerate(waiters):
        if each.booked.fits(room) and (kubelet is None or each.requested.fits(kubelet)):
            room, kubelet = room - each.booked, kubelet and kubelet - each.requested
            taken.append(each)
        elif taken and len(rest) >= _MAX_PASSED:
            return taken, [*rest, *waiters[at:]]
        else:
            rest.append(each)
    return taken, rest


def grace_of(job: Job) -> int:
    """The longest grace period that a pod in it may have."""
    return max((member.grace for member in job.meta.members), default=0)


def minutes_asked(job: Job) -> int | None:
    minutes = job.meta.spec.get("time_limit")
    return minutes if isinstance(minutes, int) else None


def _was_asked_enough(job: Job, minutes: int | None) -> bool:
    asked = minutes_asked(job)
    return asked in (minutes, 0) or bool(asked and minutes and asked > minutes)


def _has_time(job: Job, waiter: Waiter, unix_time: float) -> bool:
    minutes, start, end = waiter.request.time_limit, job.start_time or 0, job.end_time
    if job.phase is Phase.PENDING:
        return _was_asked_enough(job, minutes)
    if end is None:
        return True
    if not minutes:  # it gets at least half of what a job of its own would have
        return _was_asked_enough(job, minutes) and unix_time < (start + end) / 2
    if minutes_asked(job) == minutes and unix_time < start + _NEW_SECONDS:
        return True
    # The job's pods are told to stop early enough for the longest grace period among them.
    return end - unix_time >= minutes * 60 + grace_of(job) - waiter.grace


def suits(job: Job, waiter: Waiter, unix_time: float) -> bool:
    """All but its node and its room."""
    return waiter.grace <= grace_of(job) and _has_time(job, waiter, unix_time)
