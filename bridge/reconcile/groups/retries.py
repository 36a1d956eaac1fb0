"""What a group has tried, and when. Times are monotonic.

This only paces retries. It is lost in a restart, which costs time and never safety.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bridge.model.errors import BackendError, RefusalCause, RefusedError
from bridge.model.job import Job, Request
from bridge.model.reasons.base import Rejection


class Since(NamedTuple):
    """When something began to hold for one job."""

    nonce: str
    at: float


def seconds_since(since: Since | None, job: Job, now: float) -> float | None:
    """None if it has yet to be noted for this job."""
    return now - since.at if since and since.nonce == job.meta.nonce else None


@dataclass(frozen=True, slots=True)
class Attempt:
    """The latest request for a job."""

    request: Request
    at: float
    count: int = 1  # in a row, for the same thing
    error: BackendError | None = None
    jitter: float = 1  # so that groups which failed together do not come back together
    is_first_choice: bool = False

    @property
    def hit_a_limit(self) -> bool:
        """One of Slurm's accounting, such as MaxSubmitJobs."""
        return (
            isinstance(self.error, RefusedError) and self.error.cause is RefusalCause.POLICY_LIMIT
        )


@dataclass(frozen=True, slots=True)
class BindFailure:
    """Binds to a running job's nodes that failed."""

    nonce: str
    at: float
    count: int  # in a row
    errors: Mapping[str, str]  # the API server's, by Slurm's name for the node
    refused: bool  # it said no, where otherwise it gave no usable answer


@dataclass(frozen=True, slots=True)
class BindRefusals:
    """The jobs that were released because the API server refused a bind or a claim."""

    fingerprint: Hashable  # of the pods
    nonces: frozenset[str]
    errors: Mapping[str, str]  # the API server's, by Slurm's name for the node
    at: float  # of the latest
    expired: bool = False  # the pause after the latest is over


@dataclass(frozen=True, slots=True)
class VolumeWait:
    """The volumes that were asked for on a running job's nodes."""

    nonce: str
    at: float
    claims: frozenset[str] = frozenset()  # the UIDs of those that went to a provisioner


@dataclass(frozen=True, slots=True)
class AccountingAnswer:
    """What accounting says of a job that Slurm does not know."""

    nonce: str
    at: float  # when it was first asked
    state: str | None  # None unless it shows the job's end
    failed_at: float | None = None  # set if it gave no answer


@dataclass(frozen=True, slots=True)
class Shrinking:
    """The nodes that a gang's running job may release."""

    nonce: str
    unneeded_since: Mapping[str, float] = field(default_factory=dict)
    tried_at: float = float("-inf")
    refused: bool = False
    in_doubt: frozenset[str] = frozenset()  # the job may have lost them, so they take no member


@dataclass(frozen=True, slots=True)
class TimeLimitUpdate:
    """The latest try to change a running job's time limit."""

    nonce: str
    minutes: int
    at: float
    error: BackendError | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Retries:
    # Blocked
    incomplete_since: Since | None = None  # a pending job has lost a member
    status_stale_since: float | None = None  # an incomplete gang's pods show an old count
    toleration_failure: tuple[int, float] | None = None  # of an optional one: (tries, when)
    # Requesting
    attempt: Attempt | None = None
    avoided: Mapping[str, tuple[float, Rejection]] = field(default_factory=dict)  # since, and why
    jobs_returned: int = 0  # how many jobs have led to a node's being avoided
    bind_refusals: BindRefusals | None = None
    # Queued
    unusable_since: Since | None = None  # the pods could not use their pending job
    update_impossible: str | None = None  # the nonce of a pending job that must be replaced
    update_too_late: str | None = None  # the nonce of a job that started while we updated it
    # Binding
    unfit_since: Since | None = None  # a running job has a node that cannot take its pods
    unfit_nodes: frozenset[str] = frozenset()
    booting_since: Since | None = None  # a running job has a node that was powered down
    volume_wait: VolumeWait | None = None
    bind_failure: BindFailure | None = None
    cannot_replace: frozenset[str] = frozenset()  # UIDs that could not take a free slot
    refused: frozenset[str] = frozenset()  # those of them whose bind the API server refused
    displaced_since: tuple[str, float] | None = None  # the UID of a replacement with no place
    # Running
    shrinking: Shrinking | None = None
    time_limit_update: TimeLimitUpdate | None = None
    # By UID, the annotation as first seen, of pods whose record does not tell what it was before:
    timelimits: Mapping[str, int | None] = field(default_factory=dict)
    # Recovering
    lost_jobs: frozenset[str] = frozenset()  # the nonces of jobs that Slurm says it does not have
    accounting: AccountingAnswer | None = None

    def after_bind(self) -> "Retries":
        return Retries(
            lost_jobs=self.lost_jobs,
            cannot_replace=self.cannot_replace,
            shrinking=self.shrinking,
            timelimits=self.timelimits,
        )

    def shrinking_of(self, job: Job) -> Shrinking | None:
        return self.shrinking if self.shrinking and self.shrinking.nonce == job.meta.nonce else None


NO_RETRIES = Retries()
