"""Which of a controller's replicas to evict next, and when. Pure. All times are Unix times."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from bridge.model.errors import NotAllowedError
from bridge.model.job import Job, Phase
from bridge.model.pod import Pod
from bridge.model.reasons import rotation
from bridge.model.reasons.base import Event
from bridge.model.tenancy import Tenancy
from bridge.model.workload import POD, Ref
from bridge.workloads.creators import creators_user

# For a replacement to get its job and become ready: this long, or this share of the time limit.
_START_SECONDS, _START_SHARE = 300, 0.02
_CREATE_SECONDS = 60  # for a controller to create a replacement


def is_replica(pod: Pod) -> bool:
    """It is not meant to finish, and has a controller that would replace it."""
    return pod.long_running and pod.controller is not None and pod.controller.kind != POD


@dataclass(frozen=True, slots=True)
class Expiring:
    """A replica whose time is limited."""

    pod: Pod
    job: Job
    started: float
    stop_at: float  # when it is deleted, whatever its budget

    @classmethod
    def of(cls, pod: Pod, job: Job) -> Self | None:
        if job.phase is not Phase.RUNNING or job.preempted or not job.start_time:
            return None
        if pod.slot and pod.slot.end_time:  # its own limit, in a pool's job
            end, minutes = pod.slot.end_time, pod.slot.minutes  # an earlier release kept no minutes
            started = end - 60 * minutes if minutes else max(pod.created, job.start_time)
            return cls(pod, job, started, min(end, job.stop_at))
        return cls(pod, job, job.start_time, job.stop_at) if job.end_time else None

    @property
    def halfway(self) -> float:
        return (self.started + self.stop_at) / 2

    @property
    def replace_seconds(self) -> float:
        return self.pod.grace + max(_START_SECONDS, _START_SHARE * (self.stop_at - self.started))


def next_due(expiring: Iterable[Expiring]) -> tuple[Expiring, float] | None:
    """The replica that stops first, and the last time to evict it that leaves room for all others.

    A replica keeps at least half of its time, or a short limit would have them replaced non-stop.
    """
    in_order = sorted(expiring, key=lambda each: (each.stop_at, each.pod.name))
    latest = float("inf")
    for each in reversed(in_order):
        latest = min(latest, each.stop_at) - each.replace_seconds
    return (in_order[0], max(latest, in_order[0].halfway)) if in_order else None


@dataclass(frozen=True, slots=True)
class LastEviction:
    uid: str
    controller: Ref | None
    ready: int  # how many replicas were ready before it
    replaced_by: float  # by then the controller has created a replacement, if it wants one

    @classmethod
    def of(cls, pod: Pod, replicas: Iterable[Pod], now: float) -> Self:
        replaced_by = now + pod.grace + _CREATE_SECONDS
        return cls(pod.uid, pod.controller, sum(map(serves, replicas)), replaced_by)


def candidates(replicas: Sequence[Pod], last: LastEviction | None) -> list[Pod]:
    """A controller's only replica is not rotated, and so must not hold up another controller's."""
    others = [pod for pod in replicas if not last or pod.uid != last.uid]
    counts = Counter([*(pod.controller for pod in others), last.controller if last else None])
    return [pod for pod in others if counts[pod.controller] > 1]


def serves(pod: Pod) -> bool:
    return pod.active and pod.ready


def serves_alone(pod: Pod, replicas: Iterable[Pod]) -> bool:
    """An operator's object may own several controllers, which do different work."""
    others = (each for each in replicas if each.uid != pod.uid and serves(each))
    return all(each.controller != pod.controller for each in others)


def why_futile(due: Expiring, tenancy: Tenancy) -> Event | None:
    """Why a replacement would get no new job."""
    if (due.job.meta.slots > 1 or due.job.meta.has_spare_room) and not due.pod.in_pool:
        return rotation.InGang(due.stop_at)
    try:
        creators_user([due.pod], tenancy)
    except NotAllowedError:
        return rotation.CreatorNotAllowed(due.stop_at)
    return None


def awaits_replacement(
    replicas: Sequence[Pod], due: Expiring, last: LastEviction | None, now: float
) -> bool:
    """A replica that has long been pending or unready holds up nothing.

    With no `last`, a former leader may have begun the rotation.
    """
    if last is None:
        recent = now - min(due.replace_seconds, (due.stop_at - due.started) / 4)
        return any(
            now < pod.stop_by + _CREATE_SECONDS if pod.stop_by else pod.created > recent
            for pod in replicas
            if not serves(pod)
        )
    ready = sum(serves(pod) and pod.uid != last.uid for pod in replicas)
    return ready < last.ready and (now < last.replaced_by or ready < len(replicas))
