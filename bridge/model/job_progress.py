"""How far a job has got with its work: a Kubernetes Job, or a native job in Slurm."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Self

from bridge.formats.dependency_record import Result, read_ranges, write_ranges


class TaskState(Enum):
    WAITING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()  # or cancelled

    @property
    def has_ended(self) -> bool:
        return self in (TaskState.SUCCEEDED, TaskState.FAILED)


@dataclass(frozen=True)
class JobProgress:
    tasks: Mapping[int, TaskState] = field(default_factory=dict)  # if it is no array, only 0
    is_array: bool = False
    unknown: str = ""  # why the bridge will never learn more of it, as a clause

    @cached_property
    def state(self) -> TaskState:
        """As in Slurm, an array has started or succeeded only if all of its tasks have."""
        present = set(self.tasks.values())
        order = (TaskState.WAITING, TaskState.RUNNING, TaskState.FAILED, TaskState.SUCCEEDED)
        return next((each for each in order if each in present), TaskState.FAILED)

    def state_of(self, task: int | None) -> TaskState:
        """Slurm keeps no trace of a task that was cancelled before it started."""
        if task is None:
            return self.state
        return self.tasks.get(task, TaskState.FAILED if self.state.has_ended else TaskState.WAITING)

    @cached_property
    def result(self) -> Result:
        """What it comes to if it ends now."""
        succeeded = {task for task, state in self.tasks.items() if state is TaskState.SUCCEEDED}
        return Result(
            succeeded=write_ranges(succeeded),
            failed=write_ranges(self.tasks.keys() - succeeded),
            is_array=self.is_array,
            unknown=self.unknown,
        )

    @classmethod
    def hidden(cls, why: str) -> Self:
        """Not even its start or its end can be seen."""
        return cls({0: TaskState.WAITING}, unknown=why)

    @classmethod
    def of(cls, result: Result) -> Self:
        tasks = dict.fromkeys(read_ranges(result.succeeded), TaskState.SUCCEEDED)
        tasks |= dict.fromkeys(read_ranges(result.failed), TaskState.FAILED)
        return cls(tasks, result.is_array, result.unknown)
