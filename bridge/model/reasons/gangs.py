"""Why a gang restarts, and why it waits for a task or for its minResources."""

from dataclasses import dataclass

from bridge.model.reasons.base import Code, Rejection, WaitReason
from bridge.model.reasons.endings import GangNotBound
from bridge.model.resources import Size
from bridge.model.text import quoted


def _place(node: str) -> str:
    return f"its place on {node}" if node else "its place"


@dataclass(frozen=True)
class RestartDue(WaitReason):
    job_id: int
    pod: str
    node: str  # empty if it is not known
    seconds: float
    default_code = Code.WAITING_FOR_GANG

    def __str__(self) -> str:
        return (
            f"Slurm job {self.job_id} runs, but the replacement {self.pod} cannot take "
            f"{_place(self.node)}. If that lasts for {self.seconds:g} s, the gang restarts whole."
        )


@dataclass(frozen=True)
class GangRestarted(GangNotBound):
    pod: str
    node: str
    default_state = "RESTARTED"

    def __str__(self) -> str:
        return (
            f"The replacement {self.pod} cannot take {_place(self.node)} in Slurm job "
            f"{self.job_id}. The gang needs all of its members and restarts whole"
        )


class HasMemberOfGang(Rejection):
    template = "in use by another member of a gang that is spread"


@dataclass(frozen=True)
class TaskIncomplete(WaitReason):
    gang: str
    task: str
    least: int
    present: int
    default_code = Code.WAITING_FOR_GANG

    def __str__(self) -> str:
        return (
            f"The gang {self.gang} has {self.present} of the {self.least} pods that minTaskMember "
            f"asks for of the task {quoted(self.task)}. It holds no node until all are there."
        )


@dataclass(frozen=True)
class MinResourcesTooLarge(WaitReason):
    room: Size
    partition: str
    default_code = Code.UNSCHEDULABLE

    def __str__(self) -> str:
        room = self.room
        amounts = ((room.cpus, "CPUs"), (room.memory_mib, "MiB"), (room.gpus, "GPUs"))
        asked = ", ".join(f"{amount} {unit}" for amount, unit in amounts if amount)
        return (
            f"The PodGroup's minResources asks for {asked}. The usable nodes in {self.partition} "
            "do not have that much, even when idle."
        )
