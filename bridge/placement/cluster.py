"""Slurm's nodes beside their Kubernetes twins, and the candidates among them."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.gres import CPU
from bridge.model.inventory import Inventory, Machine
from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.selector import NodeSelector, admits
from bridge.model.stock import Stock
from bridge.model.storage import Volume
from bridge.model.text import counted
from bridge.placement.devices import cores, disagreement
from bridge.placement.filters import REPELLED, Room, objection
from bridge.placement.free_capacity import FreeCapacity
from bridge.placement.node_health import (
    Fault,
    History,
    causes_a_drain,
    faults_of,
    is_unreadiness,
    with_only,
)
from bridge.placement.volumes import over_attach_limit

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
            unit_of_those = unit.removesuffix("s") if present == 1 else unit
            return f"too small, with {present} {unit_of_those} where it needs {wanted}"
    return None


class ClusterSnapshot:
    """Valid until a node, a foreign pod, a device, a free volume or the inventory changes."""

    def __init__(
        self,
        inventory: Inventory,
        nodes: Iterable[Node],
        foreign_pods: Callable[[str], Iterable[Pod]],
        policy: Policy,
        stock: Stock,
        *,
        history: History | None = None,
    ) -> None:
        self.history = history or History()
        self._overlooks: Callable[[Machine, Fault], bool] = lambda _machine, _fault: False
        self.inventory = inventory
        self._foreign_pods = foreign_pods
        self._policy = policy
        self._stock = stock
        self._kube_nodes: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            self._kube_nodes[node.slurm_name].append(self._with_devices(node))
        self._rooms: dict[str, Room] = {}
        self._answers: dict[Hashable, Any] = {}
        self._candidate_twins: dict[str, tuple[Node, Node | None] | None] = {}

    def _with_devices(self, node: Node) -> Node:
        """Each class of DRA devices counts as an extended resource."""
        counts = {}
        for name, found in self._stock.devices(node.name).items():
            item = self._policy.gres.find(DEVICE_CLASS_PREFIX + name)
            is_cpu = item is not None and item.name == CPU
            counts[DEVICE_CLASS_PREFIX + name] = (
                sum(map(len, cores(found))) if is_cpu else len(found)
            )
        return replace(node, allocatable={**node.allocatable, **counts}) if counts else node

    @cached_property
    def closed(self) -> frozenset[str]:
        """Nodes that we may soon delete. No job can get them, and none may name them."""
        drained = (m.name for m in self.inventory.machines.values() if m.ours and m.drained)
        return frozenset(name for name in drained if not self._will_stay(name))

    def _will_stay(self, name: str) -> bool:
        node = self.kube_node(name)
        return bool(node and node.wants_registration and self.history.drained_for_health(name))

    def _is_left_to_slurm(self, machine: Machine, fault: Fault) -> bool:
        """Slurm starts no job on a node that is drained, so none needs to exclude it."""
        drains = self._policy.drain_nodes and (
            self.inventory.undrains_external or not machine.external
        )
        return causes_a_drain(fault) and (drains or machine.unusable)

    def _overlooking(self, overlooks: Callable[[Machine, Fault], bool]) -> "ClusterSnapshot":
        machines = self.inventory.machines.values()
        if not any(overlooks(m, fault) for m in machines for fault in self._faults(m.name)):
            return self
        other = copy.copy(self)
        other._overlooks, other._answers, other._candidate_twins = overlooks, {}, {}
        for view in ("undrained", "repaired"):
            setattr(other, view, other)
        return other

    @cached_property
    def undrained(self) -> "ClusterSnapshot":
        """With the candidates that there will be when our drains have ended."""
        return self._overlooking(self._is_left_to_slurm)

    @cached_property
    def repaired(self) -> "ClusterSnapshot":
        """Likewise, and without any taint or pressure on a node that Slurm does not use."""
        return self._overlooking(lambda m, fault: m.unusable or self._is_left_to_slurm(m, fault))

    def _faults(self, name: str) -> set[Fault]:
        node = self.kube_node(name)
        return faults_of(node) if node else set()

    @cached_property
    def _labelled(self) -> dict[tuple[str, str], list[Node]]:
        index = defaultdict(list)
        for node in (node for kube_nodes in self._kube_nodes.values() for node in kube_nodes):
            for label in node.labels.items():
                index[label].append(node)
        return index

    def admitted(self, selector: NodeSelector | None) -> list[Node]:
        """A local volume names one node, and finding that must not cost a pass over all."""
        firsts = [term[0] for term in selector or () if term]
        if selector is None or any(each.operator != "In" or each.on_name for each in firsts):
            likely = [node for kube_nodes in self._kube_nodes.values() for node in kube_nodes]
        else:
            labels = ((each.key, value) for each in firsts for value in each.values)
            likely = [node for label in labels for node in self._labelled.get(label, ())]
        return [*{node.name: node for node in likely if admits(selector, node)}.values()]

    @cached_property
    def _free_volumes(self) -> dict[str | None, list[Volume]]:
        index: dict[str | None, list[Volume]] = defaultdict(list)
        for volume in self._stock.available_volumes():
            names = (
                [None]
                if volume.affinity is None
                else [n.name for n in self.admitted(volume.affinity)]
            )
            for name in names:
                index[name].append(volume)
        return index

    def free_volumes(self, node: Node) -> list[Volume]:
        return [*self._free_volumes.get(node.name, ()), *self._free_volumes.get(None, ())]

    def remembered(self, question: Hashable, work_out: Callable[[], T]) -> T:
        if question not in self._answers:
            answer = work_out()
            if len(self._answers) >= _MAX_SHAPES:
                self._answers.clear()
            self._answers[question] = answer
        known: T = self._answers[question]
        return known

    def kube_node(self, name: str) -> Node | None:
        """The one Kubernetes node that goes by this name in Slurm."""
        kube_nodes = self._kube_nodes.get(name, [])
        return kube_nodes[0] if len(kube_nodes) == 1 else None

    @cached_property
    def _slurm_names(self) -> dict[str, str]:
        return {
            node.name: name for name, kube_nodes in self._kube_nodes.items() for node in kube_nodes
        }

    def machine_at(self, node: str | None) -> Machine | None:
        """By Kubernetes' name for it."""
        return self.inventory.machines.get(self._slurm_names.get(node or "", ""))

    def room(self, name: str) -> Room:
        """What other schedulers' pods leave of a node that has a twin."""
        if name not in self._rooms:
            node = self._kube_nodes[name][0]
            self._rooms[name] = Room(node, self._foreign_pods(node.name), self.free_volumes)
        return self._rooms[name]

    def room_in_slurm(self, machine: Machine) -> Size:
        """What Slurm will have of it, beside the job that should stand for others' pods there."""
        if not self._policy.foreign_pod_jobs:
            return machine.size
        node = self._kube_nodes[machine.name][0]
        left = FreeCapacity.of(machine, node, self._foreign_pods(node.name), self._policy.gres)
        standing = left.job_size((), machine.size) if left.hides_much else None
        return machine.size - standing if standing else machine.size

    def objection(self, needs: Needs, name: str) -> str | None:
        """Why the pod may not use this node, even with none of our other pods there."""
        if (node := self.kube_node(name)) is None:
            if name in self._kube_nodes:
                return "matched by more than one Kubernetes node"
            return "unknown to Kubernetes"
        return self._objection(needs, node)

    def _objection(self, needs: Needs, node: Node) -> str | None:
        return (
            objection(needs, node, self._policy)
            or self._grouped_cpus(needs, node)
            or self.room(node.slurm_name).shortage(needs)
            or self._in_slurm(needs, node)
        )

    def lacks_only_readiness(self, needs: Needs, name: str) -> bool:
        faults, node = self._faults(name), self.kube_node(name)
        others = {fault for fault in faults if not is_unreadiness(fault)}
        # Its resources are not judged, since a kubelet that starts shows no devices for a while.
        ready = node and others != faults and with_only(node, others)
        return bool(ready and not objection(needs, ready, self._policy))

    def _as_candidate(self, machine: Machine) -> tuple[Node, Node | None] | None:
        """The twin as it counts now, and with the faults that are still held against it."""
        if (node := self.kube_node(machine.name)) is None:
            return None

        def counts(fault: Fault) -> bool:
            asleep = machine.sleeping and is_unreadiness(fault)  # Slurm wakes it for a job
            return not (asleep or self._overlooks(machine, fault))

        faults = faults_of(node)
        present = {*filter(counts, faults)}
        held = [
            fault
            for fault in filter(counts, self.history.held.get(node.name, ()))
            if not self._is_left_to_slurm(machine, fault)
        ]
        lately = with_only(node, {*present, *held}) if held else None
        return node if present == faults else with_only(node, present), lately

    def _rejection(self, needs: Needs, machine: Machine) -> str | None:
        if machine.name not in self._candidate_twins:
            self._candidate_twins[machine.name] = self._as_candidate(machine)
        if (found := self._candidate_twins[machine.name]) is None:
            return self.objection(needs, machine.name)
        node, lately = found
        if reason := self._objection(needs, node):
            return reason
        reason = objection(needs, lately, self._policy) if lately else None
        return reason and f"left out for a while, after being {reason}"

    @staticmethod
    def _grouped_cpus(needs: Needs, node: Node) -> str | None:
        if any(
            node.allocatable.get(resource) == 0 and resource.startswith(DEVICE_CLASS_PREFIX)
            for resource, _ in needs.requests
        ):
            return "publishing CPUs in groups, not with --cpu-device-mode=individual"
        return None

    def _in_slurm(self, needs: Needs, node: Node) -> str | None:
        if (machine := self.inventory.machines.get(node.slurm_name)) is None:
            return None
        if machine.external and not self.inventory.external_jobs:
            return "without the slurmd that a batch placeholder needs"
        for resource, amount in needs.requests:
            if reason := disagreement(resource, amount, machine, node, self._policy.gres):
                return reason
            if resource.startswith(DEVICE_CLASS_PREFIX):
                found = self._stock.devices(node.name)[resource.removeprefix(DEVICE_CLASS_PREFIX)]
                # Slurm would not know to choose another.
                if any(map(self._stock.is_taken_by_a_stranger, found)):
                    return "lending DRA devices to another scheduler's pod"
                if not all(device.usable for device in found):
                    return "publishing a DRA device that is tainted, partitionable or not attached"
        return None

    def candidates(self, needs: Needs, size: Size, partition: str) -> Candidates:
        def work_out() -> Candidates:
            partitions = partition.split(",")
            machines = [m for m in self.inventory.machines.values() if m.serves(partitions)]
            reasons = {
                machine.name: reason
                for machine in machines
                if (reason := too_small(size, machine) or self._rejection(needs, machine))
            }
            return Candidates(tuple(machines), {}).without(reasons)

        return self.remembered((needs, size, partition), work_out)

    def crowding(self, pods: Sequence[Pod], name: str, neighbours: Sequence[Pod]) -> str | None:
        """Why these pods cannot all join those others of ours on the node.

        Slurm frees a job's share the moment it ends, so its word is not enough: a pod that is
        still stopping may be using what Slurm has granted again.
        """
        if (node := self.kube_node(name)) is None:
            return None
        machine = self.inventory.machines.get(name)
        together = Size.total(each.size.granted for each in (*pods, *neighbours))
        if neighbours and machine and not together.fits(machine.size):
            return in_use(neighbours)
        if _repel(pods, neighbours):
            return REPELLED
        occupants = [*self._foreign_pods(node.name), *neighbours]
        shortage = Room(node, occupants).shortage(Needs.together((pod.needs, 1) for pod in pods))
        return shortage or over_attach_limit(pods, occupants, node, self._stock)


def _repel(pods: Sequence[Pod], neighbours: Sequence[Pod]) -> bool:
    owners = [each for each in (*pods, *neighbours) if each.needs.repels]
    return any(
        pod.repels(other) for pod in pods if pod.needs.repels for other in neighbours
    ) or any(owner.repels(pod) for owner in owners for pod in pods if owner is not pod)


def in_use(neighbours: Sequence[Pod]) -> str:
    return f"still in use by {counted(len(neighbours), 'other pod')}"
