"""The memory that a partition gives a job that asks for none."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DefaultMemory:
    """DefMemPerGPU, DefMemPerCPU and DefMemPerNode in MiB, in their order of precedence."""

    per_gpu: int = 0
    per_cpu: int = 0
    per_node: int = 0

    def of(self, cpus: int, gpus: int) -> int:
        """For one node. It is 0 if there is no default."""
        return self.per_gpu * gpus or self.per_cpu * cpus or self.per_node
