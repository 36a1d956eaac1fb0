"""Slurm's nodes beside their Kubernetes twins, and the candidates among them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from bridge.model.inventory import Inventory, Machine
from bridge.model.job import Request
from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.text import counted
from bridge.placement.filters import objection, shortage

_MAX_SHAPES = 1024
_MAX_CAUSES = 6


@dataclass(frozen=True, slots=True)
class Candidates:
    machines: tuple[Machine, ...]
    rejected: Mapping[str, str]  # the reason, by Slurm's name for the node

    def without(self, reasons: Mapping[str, str]) -> "Candidates":
        more = {m.name: reasons[m.name] for m in self.machines if m.name in reasons}
        kept = tuple(machine for machine in self.machines if machine.name not in more)
        return Candidates(kept, {**self.rejected, **more})

    def summary(self, request: Request) -> str:
        """A count by cause, for when there are too few."""
        total = len(self.machines) + len(self.rejected)
        if not total:
            return f"The partition {request.partition} has no nodes."
        causes = Counter(sorted(self.rejected.values())).most_common(_MAX_CAUSES)
        text = (
            f"{len(self.machines)} of {counted(total, 'node')} in {request.partition} can take it"
        )
        if request.min_nodes > 1:
            text += f", and min-nodes is {request.min_nodes}"
        counts = "; ".join(f"{n} {'is' if n == 1 else 'are'} {cause}" for cause, n in causes)
        return f"{text}: {counts}." if counts else f"{text}."


def _too_small(size: Size, machine: Machine) -> str | None:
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
        self._answers: dict[tuple[Needs, Size, str], Candidates] = {}

    def twin(self, name: str) -> Node | None:
        """The one Kubernetes node that goes by this name in Slurm."""
        twins = self._twins.get(name, [])
        return twins[0] if len(twins) == 1 else None

    def objection(self, needs: Needs, name: str) -> str | None:
        """Why the pod may not use this node, even with none of our other pods there."""
        if (node := self.twin(name)) is None:
            if name in self._twins:
                return "matched by more than one Kubernetes node"
            return "unknown to Kubernetes"
        return objection(needs, node, self._policy) or shortage(
            needs, node, self._foreign_pods(node.name)
        )

    def candidates(self, needs: Needs, request: Request) -> Candidates:
        shape = (needs, request.size, request.partition)
        if shape not in self._answers:
            if len(self._answers) >= _MAX_SHAPES:
                self._answers.clear()
            partitions = request.partition.split(",")
            machines = [m for m in self.inventory.machines.values() if m.serves(partitions)]
            reasons = {
                machine.name: reason
                for machine in machines
                if (
                    reason := _too_small(request.size, machine)
                    or self.objection(needs, machine.name)
                )
            }
            self._answers[shape] = Candidates(tuple(machines), {}).without(reasons)
        return self._answers[shape]

    def crowding(
        self, pod: Pod, name: str, neighbours: Iterable[Pod], *, alone: bool
    ) -> str | None:
        """Why the pod cannot join these pods of ours on the node.

        Slurm frees a job's share the moment it ends, so its word is not enough: a pod that is
        still stopping may be using what Slurm has granted again.
        """
        node, neighbours = self.twin(name), list(neighbours)
        if node is None or not neighbours:
            return None
        machine = self.inventory.machines.get(name)
        sizes = (replace(each.size, cpus=each.size.cpus or 1) for each in (pod, *neighbours))
        together = sum(sizes, Size())  # Slurm grants no less than a CPU
        if alone or (machine and not together.fits(machine.size)):
            return f"still in use by {counted(len(neighbours), 'other pod')}"
        return shortage(pod.needs, node, [*self._foreign_pods(node.name), *neighbours])
