"""How a job's pods ended. Slurm ends each placeholder as CANCELLED, and so cannot tell."""

from collections.abc import Collection
from dataclasses import dataclass, replace

COMPLETED, DELETED, POOL_CLOSED = "Completed", "Deleted", "PoolClosed"


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a pod failed, or was told to stop."""

    reason: str  # one word, such as OOMKilled
    at: float = 0  # Unix time; 0 for a pod that never started a container


@dataclass(frozen=True, slots=True)
class Outcome:
    reason: str
    exit_code: int | None = None  # None if no container gave one
    pod: str = ""  # the member of a gang that failed first

    @property
    def succeeded(self) -> bool:
        """The code does not tell: a pod that is deleted can exit with 0."""
        return self.reason in (COMPLETED, POOL_CLOSED)

    def __str__(self) -> str:
        return f"{self.reason} in {self.pod}" if self.pod else self.reason


@dataclass(frozen=True, slots=True)
class PodEnd:
    name: str
    outcome: Outcome
    # The Unix time, and then the pod's version, since Kubernetes gives times in whole seconds.
    order: tuple[float, int] = (0, 0)


def first_failure(ends: Collection[PodEnd]) -> Outcome | None:
    failed = (each for each in ends if not each.outcome.succeeded)
    first = min(failed, key=lambda each: each.order, default=None)
    return replace(first.outcome, pod=first.name) if first else None


def outcome_of_job(ends: Collection[PodEnd], slots: int) -> Outcome | None:
    """None if a pod went unseen, and none of the others failed."""
    if sum(each.outcome.succeeded for each in ends) >= slots:  # a retry makes up for a failure
        return Outcome(COMPLETED, 0)
    failure = first_failure(ends)
    return replace(failure, pod="") if failure and slots == 1 else failure
