"""What a pool remembers of requests that came to nothing. Pure; times are monotonic."""

from dataclasses import dataclass, replace

from bridge.model.backoff import backoff
from bridge.model.errors import BackendError, OutcomeUnknownError, RefusedError
from bridge.model.job import Job, Request
from bridge.model.reasons import waiting
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.pools import JobsUnused

REMEMBERED_SECONDS = 600
_SEARCH_SECONDS = 3
_SIZE_WORDS = ("Cpu", "CPU", "Mem", "Billing", "TRES", "PartitionConfig")
_TIME_WORDS = ("Wall", "TimeLimit", "Minutes")


@dataclass(frozen=True, slots=True, kw_only=True)
class Setback:
    """Of the requests for one kind of pod."""

    at: float = float("-inf")
    count: int = 0  # in a row
    reason: WaitReason | None = None
    error: BackendError | None = None
    # A limit that a pod's own job would be within must not stop its pool:
    most_cpus: int | None = None
    exact_time: bool = False

    @property
    def is_limited(self) -> bool:
        return self.most_cpus is not None

    def pauses(self, now: float, searched_at: float) -> bool:
        if isinstance(self.error, OutcomeUnknownError) and searched_at < self.at + _SEARCH_SECONDS:
            return True  # the job may exist
        first, longest = (10, 300) if isinstance(self.error, RefusedError) else (1, 120)
        return self.count > 0 and now < self.at + backoff(self.count, first, longest)

    def after_success(self) -> "Setback":
        return replace(self, count=0, reason=None, error=None)

    def after_unused_job(self, now: float) -> "Setback":
        return replace(self, at=now, count=self.count + 1, reason=JobsUnused(), error=None)

    def after_error(
        self, error: BackendError, request: Request, least: Request, now: float
    ) -> "Setback":
        """`least` is the request of the first pod alone."""
        if not isinstance(error, RefusedError):
            reason = waiting.BackendUnavailable(str(error))
            return replace(self, at=now, count=self.count + 1, reason=reason, error=error)
        could_ask_less = request.cpus > 2 * least.cpus or request.time_limit != least.time_limit
        return Setback(
            at=now,
            count=0 if could_ask_less else self.count + 1,
            reason=waiting.RequestRefused(request, str(error)),
            error=error,
            most_cpus=max(1, request.cpus // 4),
            exact_time=True,
        )

    def after_limit(self, job: Job, least: Request, now: float) -> "Setback | None":
        """For a pending job. None unless a limit holds it back, and asking for less may help."""
        cpus, minutes = job.meta.components[0].size.cpus, job.meta.spec.get("time_limit")
        if any(word in job.reason for word in _TIME_WORDS) and minutes != least.time_limit:
            return replace(self, at=now, exact_time=True)
        if any(word in job.reason for word in _SIZE_WORDS) and cpus > least.cpus:
            return replace(self, at=now, most_cpus=min(cpus // 2, self.most_cpus or cpus))
        return None


NO_SETBACK = Setback()
