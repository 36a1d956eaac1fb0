"""Slurm's nodes and partitions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from bridge.model.resources import Size


@dataclass(frozen=True, slots=True)
class Machine:
    """A node as Slurm knows it."""

    name: str
    partitions: frozenset[str]
    size: Size
    external: bool  # no slurmd runs there
    threads: int = 1  # in a core

    def serves(self, partitions: Collection[str]) -> bool:
        """Is it in one of these partitions? An empty collection stands for all."""
        return not self.partitions.isdisjoint(partitions or self.partitions)


@dataclass(frozen=True, slots=True)
class Inventory:
    machines: Mapping[str, Machine]
    partitions: frozenset[str]
    default_partition: str | None = None  # None also where the API does not tell
    mcs: bool | None = None  # whether an MCS plugin is on; None where the API does not tell
    heterogeneous: bool = False  # whether an external job can have several components
    read_at: float = field(default=0, compare=False)  # monotonic; when the reading began
