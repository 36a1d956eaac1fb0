"""Slurm's nodes beside their Kubernetes twins, and the candidates among them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from bridge.model.inventory import Inventory, Machine
from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.text import counted
from bridge.placement.filters import Room, objection

_MAX_SHAPES = 1024
_MAX_CAUSES = 6

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Candidates:
    machines: tuple[Machine, ...]
    rejected: Mapping[str, str]  # the reason, by Slurm's name for the node

    def without(self, reasons: Mapping[str, str]) -> "Candidates":
        if not reasons:
            return self
        more = {m.name: reasons[m.name] for m in self.machines if m.name in reasons}
        kept = tuple(machine for machine in self.machines if machine.name not in more)
        return Candidates(kept, {**self.rejected, **more})

    def summary(self, partition: str, remark: str = "") -> str:
        """A count by cause, for when there are too few."""
        total = len(self.machines) + len(self.rejected)
        if not total:
            return f"The partition {partition} has no nodes."
        causes = Counter(sorted(self.rejected.values())).most_common(_MAX_CAUSES)
        text = (
            f"{len(self.machines)} of {counted(total, 'node')} in {partition} can take it{remark}"
        )
        counts = "; ".join(f"{n} {'is' if n == 1 else 'are'} {cause}" for cause, n in causes)
        return f"{text}: {counts}." if counts else f"{text}."


def too_small(size: Size, machine: Machine) -> str | None:
    for wanted, present, unit in (
        (size.cpus, machine.size.cpus, "CPUs"),
        (size.memory_mib, machine.size.memory_mib, "MiB of memory"),
        (size.gpus, machine.size.gpus, "GPUs"),
    ):
        if wanted > present:
            return f"too small, with {present} {unit} where it needs {wanted}"
    return None


class Floor:
    """Valid until a node, a foreign pod or the inventory changes. Like pods share an answer."""

    def __init__(
        self,
        inventory: Inventory,
        nodes: Iterable[Node],
        foreign_pods: Callable[[str], Iterable[Pod]],
        policy: Policy,
    ) -> None:
        self.inventory = inventory
        self._foreign_pods = foreign_pods
        self._policy = policy
        self._twins: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            self._twins[node.slurm_name].append(node)
        self._rooms: dict[str, Room] = {}
        self._answers: dict[Hashable, Any] = {}

    def remembered(self, question: Hashable, work_out: Callable[[], T]) -> T:
        if question not in self._answers:
            answer = work_out()
            if len(self._answers) >= _MAX_SHAPES:
                self._answers.clear()
            self._answers[question] = answer
        known: T = self._answers[question]
        return known

    def twin(self, name: str) -> Node | None:
        """The one Kubernetes node that goes by this name in Slurm."""
        twins = self._twins.get(name, [])
        return twins[0] if len(twins) == 1 else None

    def room(self, name: str) -> Room:
        """What other schedulers' pods leave of a node that has a twin."""
        if name not in self._rooms:
            node = self._twins[name][0]
            self._rooms[name] = Room(node, self._foreign_pods(node.name))
        return self._rooms[name]

    def objection(self, needs: Needs, name: str) -> str | None:
        """Why the pod may not use this node, even with none of our other pods there."""
        if (node := self.twin(name)) is None:
            if name in self._twins:
                return "matched by more than one Kubernetes node"
            return "unknown to Kubernetes"
        return objection(needs, node, self._policy) or self.room(name).shortage(needs)

    def candidates(self, needs: Needs, size: Size, partition: str) -> Candidates:
        def work_out() -> Candidates:
            partitions = partition.split(",")
            machines = [m for m in self.inventory.machines.values() if m.serves(partitions)]
            reasons = {
                machine.name: reason
                for machine in machines
                if (reason := too_small(size, machine) or self.objection(needs, machine.name))
            }
            return Candidates(tuple(machines), {}).without(reasons)

        return self.remembered((needs, size, partition), work_out)

    def crowding(self, pods: Sequence[Pod], name: str, neighbours: Sequence[Pod]) -> str | None:
        """Why these pods cannot all join those others of ours on the node.

        Slurm frees a job's share the moment it ends, so its word is not enough: a pod that is
        still stopping may be using what Slurm has granted again.
        """
        if (node := self.twin(name)) is None:
            return None
        machine = self.inventory.machines.get(name)
        together = sum((each.size.granted for each in (*pods, *neighbours)), Size())
        if neighbours and machine and not together.fits(machine.size):
            return in_use(neighbours)
        room = Room(node, [*self._foreign_pods(node.name), *neighbours])
        return room.shortage(Needs.together((pod.needs, 1) for pod in pods))


def in_use(neighbours: Sequence[Pod]) -> str:
    return f"still in use by {counted(len(neighbours), 'other pod')}"
