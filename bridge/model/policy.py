"""The admin's choices, in the form that the pure layers take them."""

from dataclasses import dataclass

from bridge.model.names import TAINT
from bridge.model.node import Taint


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    instance: str = "slurm-bridge"
    scheduler_names: tuple[str, ...] = ("slurm-bridge",)
    partition: str | None = None
    allowed_partitions: tuple[str, ...] = ()  # empty for all
    exclusive: bool | None = None
    mcs_label: str | None = None
    default_memory_mib: int = 1024
    taint_effect: str = "NoSchedule"
    gang_hold: float = 15
    heterogeneous_jobs: bool = True

    @property
    def taint(self) -> Taint:
        return Taint(TAINT, self.scheduler_names[0], self.taint_effect)

    def reserves(self, taint: Taint) -> bool:
        """Does this taint keep a node for our pods, whoever set it?"""
        return taint.key == TAINT and taint.value in self.scheduler_names
