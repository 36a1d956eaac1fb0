"""What kubelet has left of a node for our pods, beside what Slurm believes. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from bridge.model.gres import GresTable
from bridge.model.inventory import Machine
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.quantity import MIB
from bridge.model.resources import Size

_NOTHING = Size()
_MUCH = 0.1  # of a node


@dataclass(frozen=True, slots=True)
class Task:
    """What Slurm places on a node as one piece, and what that takes of kubelet's room."""

    size: Size
    millicores: int
    memory: int  # bytes
    pods: int = 1

    @classmethod
    def of(cls, size: Size, pod: Pod, pods: int = 1) -> Self:
        requests = dict(pod.needs.requests)
        return cls(size, requests.get("cpu", 0) * pods, requests.get("memory", 0) * pods, pods)

    def count_in(self, total: Size) -> int:
        """How many such tasks take as much as this, in the resource of which it has most."""
        pairs = (
            (total.cpus, self.size.cpus),
            (total.memory_mib, self.size.memory_mib),
            (total.gpus, self.size.gpus),
        )
        return max((-(-amount // each) for amount, each in pairs if each), default=0)


@dataclass(frozen=True, slots=True)
class FreeCapacity:
    """A node, less the requests of other schedulers' pods."""

    machine: Machine
    millicores: int
    memory: int  # bytes
    gpus: int
    pods: int

    @classmethod
    def of(cls, machine: Machine, node: Node, foreign: Iterable[Pod], table: GresTable) -> Self:
        taken: Counter[str] = Counter()
        for pod in foreign:
            taken.update(dict(pod.needs.requests), pods=1)
        cpu, memory, pods = (
            node.allocatable.get(r, 0) - taken[r] for r in ("cpu", "memory", "pods")
        )
        gpus = machine.size.gpus - table.measure(taken)[0].gpus
        return cls(machine, max(cpu, 0), max(memory, 0), max(gpus, 0), max(pods, 0))

    def _in_cores(self, cpus: int) -> int:
        return -(-cpus // self.machine.threads) * self.machine.threads

    def _granted(self, task: Task) -> Size:
        return replace(task.size, cpus=self._in_cores(task.size.cpus))

    def _real_places(self, task: Task) -> int:
        pairs = (
            (self.millicores, task.millicores),
            (self.memory, task.memory),
            (self.gpus, task.size.gpus),
            (self.pods, task.pods),
        )
        return min(present // wanted for present, wanted in pairs if wanted)

    def places(self, task: Task) -> int | None:
        """How many such tasks kubelet would take, if Slurm would grant more. Else None."""
        real = self._real_places(task)
        return real if real < self._granted(task).places(self.machine.size) else None

    def unseen(self, ours: Sequence[Pod] = ()) -> Size:
        """What Slurm takes to be free, and is not. `ours` are the pods that we have bound there."""
        size = self.machine.size
        cpus = self.millicores // 1000
        if ours and 2 * len(ours) >= self.pods:  # maxPods may come first, with more pods like these
            used = sum(self._in_cores(pod.size.granted.cpus) for pod in ours)
            cpus = min(cpus, -(-used * self.pods // len(ours)))
        return (size - Size(cpus, self.memory // MIB, self.gpus)) | _NOTHING

    @property
    def is_much_overstated(self) -> bool:
        unseen, size = self.unseen(), self.machine.size
        return bool(
            unseen.gpus
            or unseen.cpus > _MUCH * size.cpus
            or unseen.memory_mib > _MUCH * size.memory_mib
        )

    def job_size(self, ours: Sequence[Pod], free: Size, task: Task | None = None) -> Size | None:
        """Of the job that stands for what is unseen, as far as Slurm has that `free`.

        Slurm rounds each request up, so it is left room for as many of `task` as really fit.
        """
        if (unseen := self.unseen(ours)) == _NOTHING:
            return None
        least = Size(self.machine.threads, 1)  # to Slurm, no memory means all of it
        wanted = replace(unseen, cpus=self._in_cores(unseen.cpus)) | least
        if task and (places := self.places(task)):
            free &= self.machine.size - self._granted(task) * places
        free = replace(free, cpus=free.cpus - free.cpus % self.machine.threads) | _NOTHING
        return wanted & free if least.fits(free) else None
