"""The event that keeps a pod's result once the pod has been deleted."""

from dataclasses import dataclass

from bridge.formats import ended_event
from bridge.model.outcome import Outcome
from bridge.model.reasons.base import Event


def described(outcome: Outcome) -> str:
    code = "" if outcome.exit_code is None else f", with exit code {outcome.exit_code}"
    return f"{outcome}{code}"


@dataclass(frozen=True)
class Ended(Event):
    job_id: int
    outcome: Outcome
    reason, warning = ended_event.REASON, False

    def __str__(self) -> str:
        return f"Its result on Slurm job {self.job_id} was {described(self.outcome)}."
