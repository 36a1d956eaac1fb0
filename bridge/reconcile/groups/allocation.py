"""The Allocation: a job, and the pods that name it as theirs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from bridge.model.job import Job, Member, Phase
from bridge.model.pod import Pod

_STUCK_SECONDS = 30  # past its grace period, a pod is no longer worth waiting for


class Occupant(NamedTuple):  # a node's are all made afresh for each bind, and a tuple is cheap
    """A pod of ours that may be running on a node, whether or not its object still exists."""

    pod: Pod
    stops_by: float | None = None  # monotonic; set once it has been told to stop
    job_ended: bool = False  # Slurm has taken back its share

    def stops_soon(self, now: float) -> bool:
        return self.stops_by is not None and now <= self.stops_by + _STUCK_SECONDS


@dataclass(frozen=True, slots=True)
class Terminations:
    """What is known of a job's pods that are stopping or gone. Times are monotonic."""

    stopping: Mapping[str, float]  # when each terminating pod will have stopped, by UID
    deleted: tuple[Occupant, ...] = ()  # of a gang
    unseen: tuple[Member, ...] = ()  # they are not in the cache, and we did not see them go
    gone_by: float | None = None  # when every deleted pod has surely stopped
    last_exit: float | None = None  # when one of a gang's pods last stopped


@dataclass(frozen=True, slots=True, kw_only=True)
class Allocation:
    """What was granted, or is queued to be."""

    job: Job
    placed: tuple[Pod, ...]  # bound by us; stopped ones too
    active: tuple[Pod, ...]  # those of them that have not been told to stop
    unbound: tuple[Pod, ...]
    terminations: Terminations
    returned: bool  # we are releasing the job early, on purpose
    ending: bool  # its time limit or a preemption is near
    partly_marked_lost: bool  # some of its pods have been marked as having lost it

    @classmethod
    def of(
        cls,
        job: Job,
        pods: Iterable[Pod],
        terminations: Terminations,
        unix_time: float,
        *,
        partly_marked_lost: bool = False,
    ) -> Self:
        own = [pod for pod in pods if pod.refers_to(job)]
        placed = tuple(pod for pod in own if pod.node and pod.stage == "granted")
        return cls(
            job=job,
            placed=placed,
            active=tuple(pod for pod in placed if pod.active),
            unbound=tuple(pod for pod in own if pod.unbound),
            terminations=terminations,
            returned=any(pod.stage == "returned" for pod in own),
            ending=unix_time >= job.stop_at,
            partly_marked_lost=partly_marked_lost,
        )

    @property
    def started(self) -> bool:
        """A pod has been bound on it."""
        return bool(self.placed) or any(
            each.pod.node and each.pod.stage == "granted" for each in self.terminations.deleted
        )

    @property
    def exit_code(self) -> int | None:
        """That of the first member that failed. None if any was deleted before it had finished."""
        if self.job.meta.is_pool:  # its pods' results are not its own
            return 0
        pods = (*self.placed, *(each.pod for each in self.terminations.deleted))
        pods = tuple(pod for pod in pods if not self.in_spare_room(pod))
        ended = [pod for pod in pods if pod.stopped and not pod.terminating]
        if sum(pod.succeeded for pod in ended) >= self.job.meta.slots:  # a retry has made up for it
            return 0
        failed = sorted(
            (p for p in ended if not p.succeeded),
            key=lambda p: (
                p.failure.at if p.failure else 0,
                p.version,
                p.slot.rank if p.slot else 0,
            ),
        )
        return failed[0].exit_code or 1 if failed else None

    @property
    def lost_a_member(self) -> bool:
        """One of its pods has been deleted, so its release may have to wait."""
        return bool(self.terminations.unseen) or self.terminations.gone_by is not None

    @property
    def accepts_members(self) -> bool:
        """It has started, and can still take members."""
        return (
            self.started and self.job.phase is Phase.RUNNING and not (self.returned or self.ending)
        )

    @property
    def free_slots(self) -> int:
        """The slots whose member has failed or been deleted, or has yet to be bound."""
        return self.job.meta.slots - sum(pod.active or pod.finished for pod in self.members)

    def in_spare_room(self, pod: Pod) -> bool:
        meta = self.job.meta
        return meta.has_spare_room and pod.slot is not None and pod.slot.rank >= meta.slots

    @property
    def members(self) -> tuple[Pod, ...]:
        """Those of the placed pods that have one of the slots that the job was requested for."""
        if not self.job.meta.has_spare_room:
            return self.placed
        return tuple(pod for pod in self.placed if not self.in_spare_room(pod))

    @property
    def cancelled_in_queue(self) -> bool:
        """By a person. A job that had nodes may have failed its prolog instead."""
        job = self.job
        cancelled = not job.live and job.state == "CANCELLED" and not job.shares
        return cancelled and not self.returned and bool(self.unbound)
