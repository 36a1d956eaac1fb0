"""What a pool remembers of one kind of pod whose requests came to nothing. Pure."""

from dataclasses import dataclass

from bridge.model.backoff import backoff
from bridge.model.errors import BackendError, OutcomeUnknownError, RefusalCause, RefusedError
from bridge.model.job import Request
from bridge.model.reasons import waiting
from bridge.model.reasons.base import WaitReason
from bridge.model.reasons.pools import JobsUnused

REMEMBERED_SECONDS = 600
_SEARCH_SECONDS = 3


@dataclass(frozen=True, slots=True)
class Setback:
    at: float = float("-inf")  # monotonic
    count: int = 0  # in a row
    reason: WaitReason | None = None
    error: BackendError | None = None

    @property
    def is_refusal(self) -> bool:
        """Slurm has refused the smallest job that would take such a pod."""
        return isinstance(self.error, RefusedError)

    def pauses(self, now: float, searched_at: float) -> bool:
        if isinstance(self.error, OutcomeUnknownError) and searched_at < self.at + _SEARCH_SECONDS:
            return True  # the job may exist
        first, longest = (10, 300) if self.is_refusal else (1, 120)
        return self.count > 0 and now < self.at + backoff(self.count, first, longest)

    def after_unused_job(self, now: float) -> "Setback":
        return Setback(now, self.count + 1, JobsUnused())

    def after_error(self, error: BackendError, request: Request, now: float) -> "Setback":
        if isinstance(error, RefusedError):
            return Setback(
                now,
                self.count + 1,
                waiting.RequestRefused(
                    request, str(error), error.cause is RefusalCause.POLICY_LIMIT
                ),
                error,
            )
        return Setback(now, self.count + 1, waiting.BackendUnavailable(str(error)), error)


NO_SETBACK = Setback()
