"""What a pod asks for in all, by Kubernetes' own rules."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from bridge.model.quantity import MIB

Amounts = Mapping[str, int]  # by resource name, in the units of `parse_amount`


@dataclass(frozen=True, slots=True)
class Size:
    """Resources in Slurm's units."""

    cpus: int = 0
    memory_mib: int = 0
    gpus: int = 0

    @classmethod
    def of(cls, amounts: Amounts) -> Self:
        """Its GPUs are for the GresTable to tell."""
        return cls(
            cpus=-(-amounts.get("cpu", 0) // 1000),
            memory_mib=-(-amounts.get("memory", 0) // MIB),
        )

    @classmethod
    def total(cls, sizes: Iterable["Size"]) -> Self:
        cpus = memory_mib = gpus = 0
        for each in sizes:
            cpus, memory_mib, gpus = (
                cpus + each.cpus,
                memory_mib + each.memory_mib,
                gpus + each.gpus,
            )
        return cls(cpus, memory_mib, gpus)

    def __add__(self, other: "Size") -> "Size":
        return Size(
            self.cpus + other.cpus, self.memory_mib + other.memory_mib, self.gpus + other.gpus
        )

    def __sub__(self, other: "Size") -> "Size":
        return self + Size(-other.cpus, -other.memory_mib, -other.gpus)

    def __mul__(self, count: int) -> "Size":
        return Size(self.cpus * count, self.memory_mib * count, self.gpus * count)

    def __and__(self, other: "Size") -> "Size":
        """The smaller of the two in each resource."""
        return self + other - (self | other)

    def __or__(self, other: "Size") -> "Size":
        """The larger of the two in each resource."""
        return Size(
            max(self.cpus, other.cpus),
            max(self.memory_mib, other.memory_mib),
            max(self.gpus, other.gpus),
        )

    @property
    def granted(self) -> "Size":
        """Slurm grants no less than a CPU."""
        return self if self.cpus else self | Size(1)

    def places(self, room: "Size") -> int:
        """How many of this size fit the room."""
        pairs = (
            (room.cpus, self.cpus or 1),
            (room.memory_mib, self.memory_mib),
            (room.gpus, self.gpus),
        )
        return max(0, min(present // wanted for present, wanted in pairs if wanted))

    def fits(self, room: "Size") -> bool:
        return (
            self.cpus <= room.cpus and self.memory_mib <= room.memory_mib and self.gpus <= room.gpus
        )


@dataclass(frozen=True, slots=True)
class Footprint:
    """Resources in Kubernetes' units, by which pods are packed into a pool's job."""

    millicores: int = 0
    memory: int = 0  # bytes
    pods: int = 0

    @classmethod
    def of(cls, amounts: Amounts, pods: int = 1) -> Self:
        return cls(amounts.get("cpu", 0), amounts.get("memory", 0), pods)

    @classmethod
    def of_size(cls, size: Size, pods: int) -> Self:
        return cls(size.cpus * 1000, size.memory_mib * MIB, pods)

    @classmethod
    def total(cls, several: Iterable["Footprint"]) -> Self:
        millicores = memory = pods = 0
        for each in several:
            millicores += each.millicores
            memory += each.memory
            pods += each.pods
        return cls(millicores, memory, pods)

    @property
    def size(self) -> Size:
        """Rounded up to Slurm's units."""
        return Size.of({"cpu": self.millicores, "memory": self.memory})

    def __add__(self, other: "Footprint") -> "Footprint":
        return Footprint(
            self.millicores + other.millicores, self.memory + other.memory, self.pods + other.pods
        )

    def __sub__(self, other: "Footprint") -> "Footprint":
        return Footprint(
            self.millicores - other.millicores, self.memory - other.memory, self.pods - other.pods
        )

    def places(self, room: "Footprint") -> int:
        """How many of this size fit the room."""
        pairs = (
            (room.millicores, self.millicores),
            (room.memory, self.memory),
            (room.pods, self.pods),
        )
        return max(0, min(present // wanted for present, wanted in pairs if wanted))

    def fits(self, room: "Footprint") -> bool:
        return (
            self.millicores <= room.millicores
            and self.memory <= room.memory
            and self.pods <= room.pods
        )


@dataclass(frozen=True, slots=True)
class Gres:
    name: str
    type: str | None = None
    count: int = 1

    def __str__(self) -> str:
        return f"gres/{self.name}{f':{self.type}' if self.type else ''}:{self.count}"


def pod_total(
    containers: Iterable[Amounts],
    init_containers: Iterable[tuple[Amounts, bool]],
    pod_level: Amounts,
) -> Counter[str]:
    """Add up requests, or limits. Each init container comes with whether it is a sidecar."""
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for amounts, is_sidecar in init_containers:
        if is_sidecar:
            sidecars.update(amounts)
        else:
            peak |= sidecars + Counter(amounts)
    total = sum(map(Counter, containers), sidecars) | peak
    return +Counter({**total, **pod_level})
