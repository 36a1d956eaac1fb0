"""Whether a dependency is met, by Slurm's rules."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from bridge.formats.dependency_record import Condition, Record
from bridge.model.job_progress import JobProgress, TaskState
from bridge.model.reasons.dependencies import NeverSatisfied

# The Unix time from which a condition is met, infinity if it may yet be, or why it never will.
Verdict = float | NeverSatisfied


def _judge(condition: Condition, job: JobProgress | None, task: int | None, now: int) -> Verdict:
    """`task` is that of the job that waits, if it is an array."""
    if job is None:
        return math.inf
    kind, wanted = condition.kind, condition.task
    if kind == "aftercorr" and job.is_array and task in job.tasks:  # if not, it is like afterok
        wanted = task
    state = job.state_of(wanted)
    if job.unknown and not (state.has_ended and kind in ("after", "afterany")):
        return NeverSatisfied(condition, job.unknown)
    if kind == "after":
        return math.inf if state is TaskState.WAITING else now + 60 * condition.minutes
    if not state.has_ended:
        return math.inf
    if kind == "afterany":
        return now
    succeeded = state is TaskState.SUCCEEDED
    if succeeded != (kind == "afternotok"):
        return now
    subject = "that job" if wanted is None else f"the task {wanted} of that job"
    ending = "has succeeded" if succeeded else "has failed or was cancelled"
    return NeverSatisfied(condition, f"{subject} {ending}")


@dataclass(frozen=True)
class Dependency:
    record: Record
    jobs: Mapping[str, JobProgress | None]  # by a condition's key; None if nothing is known yet
    is_alone: bool  # no other job of its name is in its way
    now: int  # Unix time

    def _verdict(self, position: int, task: int | None) -> Verdict:
        condition = self.record.conditions[position]
        if position in self.record.met:
            return self.record.met[position]
        if condition.kind == "singleton":
            return self.now if self.is_alone else math.inf
        return _judge(condition, self.jobs.get(condition.key), task, self.now)

    def due(self, task: int | None) -> Verdict:
        """When the job, or this task of an array, may be queued."""
        verdicts = [self._verdict(at, task) for at in range(len(self.record.conditions))]
        times = [each for each in verdicts if not isinstance(each, NeverSatisfied)]
        never = next((each for each in verdicts if isinstance(each, NeverSatisfied)), None)
        if never and not (self.record.any_of and times):
            return never
        return max(self.record.begin, (min if self.record.any_of else max)(times, default=0))

    def updated_record(self) -> Record:
        """With each condition that is met for all tasks, and the results that the rest need."""
        met, results = dict(self.record.met), {}
        for at, condition in enumerate(self.record.conditions):
            verdict = self._verdict(at, None)
            if not isinstance(verdict, NeverSatisfied) and verdict < math.inf:
                met[at] = int(verdict)
            elif (job := self.jobs.get(condition.key)) and job.state.has_ended:
                results[condition.key] = job.result
            elif condition.key in self.record.results:
                results[condition.key] = self.record.results[condition.key]
        return self.record.model_copy(update={"met": met, "results": results})
