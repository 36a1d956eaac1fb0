"""A snapshot of the cluster: each node as Slurm and Kubernetes see it, and who can use it.

Nodes go by their names in Slurm, unless a docstring says otherwise.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from cachetools import LRUCache

from bridge.formats.names import DEVICE_CLASS_PREFIX
from bridge.model.devices import Devices
from bridge.model.frozen_index import Index
from bridge.model.gres import CPU
from bridge.model.inventory import Inventory, Machine
from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.policy import Policy
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.resources import Size
from bridge.model.selector import NodeSelector, admits
from bridge.model.storage import Storage, Volume
from bridge.placement import filters
from bridge.placement.devices import cores
from bridge.placement.foreign_pod_usage import FreeCapacity
from bridge.placement.kubelet_room import Room
from bridge.placement.node_health import (
    Fault,
    History,
    causes_a_drain,
    faults_of,
    is_unreadiness,
    with_only,
)
from bridge.placement.node_info import NodeInfo

_MAX_ANSWERS = 1024

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Candidates:
    """The nodes of a partition that pass the filters for one kind of pod, and those that fail."""

    machines: tuple[Machine, ...]
    rejected: Mapping[str, Rejection]

    def without(self, reasons: Mapping[str, Rejection]) -> "Candidates":
        if not reasons:
            return self
        more = {m.name: reasons[m.name] for m in self.machines if m.name in reasons}
        kept = tuple(machine for machine in self.machines if machine.name not in more)
        return Candidates(kept, {**self.rejected, **more})


def _too_small(size: Size, machine: Machine) -> Rejection | None:
    for wanted, present, unit in (
        (size.cpus, machine.size.cpus, "CPUs"),
        (size.memory_mib, machine.size.memory_mib, "MiB of memory"),
        (size.gpus, machine.size.gpus, "GPUs"),
    ):
        if wanted > present:
            return rejections.TooSmall(unit, present, wanted)
    return None


class ClusterSnapshot:
    """It is made from frozen values and never changes, so it caches what it works out."""

    def __init__(
        self,
        inventory: Inventory,
        nodes: Iterable[Node],
        policy: Policy,
        *,
        foreign_pods: Index[Pod] | None = None,  # by Kubernetes' name for their node
        storage: Storage | None = None,
        devices: Devices | None = None,
        history: History | None = None,
    ) -> None:
        self.inventory = inventory
        self.history = history or History()
        self._policy = policy
        self._foreign_pods = foreign_pods or {}
        self._storage = storage or Storage()
        self._devices = devices or Devices()
        self._ignores: Callable[[Machine, Fault], bool] = lambda _machine, _fault: False
        self._kube_nodes: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            self._kube_nodes[node.slurm_name].append(self._with_devices(node))
        self._infos: dict[str, NodeInfo] = {}
        self._candidate_infos: dict[str, tuple[NodeInfo, NodeInfo | None]] = {}
        self._answers: LRUCache[Hashable, Any] = LRUCache(_MAX_ANSWERS)

    def _with_devices(self, node: Node) -> Node:
        counts = {}
        for name, found in self._devices.on(node.name).items():
            item = self._policy.gres.find(DEVICE_CLASS_PREFIX + name)
            is_cpu = item is not None and item.name == CPU
            counts[DEVICE_CLASS_PREFIX + name] = (
                sum(map(len, cores(found))) if is_cpu else len(found)
            )
        return replace(node, allocatable={**node.allocatable, **counts}) if counts else node

    def cached(self, question: Hashable, work_out: Callable[[], T]) -> T:
        if question not in self._answers:
            self._answers[question] = work_out()
        answer: T = self._answers[question]
        return answer

    def only(self, names: Iterable[str]) -> "ClusterSnapshot":
        """With no candidates but these, so that judging them costs no pass over all nodes."""
        other, machines = self._view(), self.inventory.machines
        other.inventory = replace(self.inventory, machines={name: machines[name] for name in names})
        return other

    # Looking nodes up

    @property
    def names(self) -> set[str]:
        """Of the nodes that either side has."""
        return self.inventory.machines.keys() | self._kube_nodes.keys()

    @cached_property
    def nodes(self) -> list[Node]:
        """All that Kubernetes has."""
        return [node for nodes in self._kube_nodes.values() for node in nodes]

    @cached_property
    def has_soft_taints(self) -> bool:
        known = (self.kube_node(name) for name in self.inventory.machines)
        return any(t.effect == "PreferNoSchedule" for node in known if node for t in node.taints)

    def kube_node(self, name: str) -> Node | None:
        """The one Kubernetes node that goes by this name in Slurm."""
        found = self._kube_nodes.get(name, [])
        return found[0] if len(found) == 1 else None

    @cached_property
    def _slurm_names(self) -> dict[str, str]:
        return {node.name: name for name, nodes in self._kube_nodes.items() for node in nodes}

    def machine_at(self, node: str | None) -> Machine | None:
        """By Kubernetes' name for it."""
        return self.inventory.machines.get(self._slurm_names.get(node or "", ""))

    def foreign_pods(self, node: Node) -> Sequence[Pod]:
        return self._foreign_pods.get(node.name, ())

    def facts(self, name: str) -> object:
        """All that is known of one node, for comparing it between two snapshots."""
        nodes = self._kube_nodes.get(name, [])
        return (
            self.inventory.machines.get(name),
            name in self.being_removed,
            [(each, self.foreign_pods(each), self.history.held.get(each.name)) for each in nodes],
        )

    @cached_property
    def _labelled(self) -> dict[tuple[str, str], list[Node]]:
        index = defaultdict(list)
        for node in self.nodes:
            for label in node.labels.items():
                index[label].append(node)
        return index

    def admitted(self, selector: NodeSelector | None) -> list[Node]:
        """A local volume names one node, and finding that must not cost a pass over all."""
        firsts = [term[0] for term in selector or () if term]
        if selector is None or any(each.operator != "In" or each.on_name for each in firsts):
            likely = self.nodes
        else:
            labels = ((each.key, value) for each in firsts for value in each.values)
            likely = [node for label in labels for node in self._labelled.get(label, ())]
        return [*{node.name: node for node in likely if admits(selector, node)}.values()]

    # What a node has left

    @cached_property
    def _free_volumes(self) -> dict[str | None, list[Volume]]:
        index: dict[str | None, list[Volume]] = defaultdict(list)
        for volume in self._storage.available_volumes():
            nodes = [None] if volume.affinity is None else self.admitted(volume.affinity)
            for node in nodes:
                index[node.name if node else None].append(volume)
        return index

    def free_volumes(self, node: Node) -> Sequence[Volume]:
        local, anywhere = self._free_volumes.get(node.name), self._free_volumes.get(None, [])
        return [*local, *anywhere] if local else anywhere

    def info(self, name: str) -> NodeInfo:
        """Of a node that Kubernetes has."""
        if name not in self._infos:
            node = self._kube_nodes[name][0]
            self._infos[name] = NodeInfo(
                node=node,
                machine=self.inventory.machines.get(name),
                foreign_pods=self.foreign_pods(node),
                room=Room(node, self.foreign_pods(node), self.free_volumes),
                devices=self._devices,
                inventory=self.inventory,
                policy=self._policy,
            )
        return self._infos[name]

    def room(self, name: str) -> Room:
        return self.info(name).room

    def room_in_slurm(self, machine: Machine) -> Size:
        """What Slurm will have of it, beside the job for other schedulers' pods there."""
        if not self._policy.foreign_pod_jobs:
            return machine.size
        info = self.info(machine.name)
        free = FreeCapacity.of(machine, info.node, info.foreign_pods, self._policy.gres)
        taken = free.job_size((), machine.size) if free.is_much_overstated else None
        return machine.size - taken if taken else machine.size

    # Filtering

    def rejection(self, needs: Needs, name: str) -> Rejection | None:
        """Why the pod may not be bound to this node now, even with none of our other pods there."""
        if self.kube_node(name):
            return filters.rejection(needs, self.info(name))
        if name in self._kube_nodes:
            return rejections.AmbiguousName()
        return rejections.UnknownToKubernetes()

    def lacks_only_readiness(self, needs: Needs, name: str) -> bool:
        """Resources are not judged, since a kubelet that starts shows no devices for a while."""
        faults = self._faults(name)
        others = {fault for fault in faults if not is_unreadiness(fault)}
        if others == faults:
            return False
        ready = self._with_faults(name, others)
        return not filters.rejection(needs, ready, filters.CONSTRAINT_FILTERS)

    def candidate_rejection(self, needs: Needs, machine: Machine) -> Rejection | None:
        """Why a request must exclude this node. A recent fault counts, and sleep does not."""
        if not self.kube_node(machine.name):
            return self.rejection(needs, machine.name)
        if machine.name not in self._candidate_infos:
            self._candidate_infos[machine.name] = self._as_candidate(machine)
        present, recent = self._candidate_infos[machine.name]
        if reason := filters.rejection(needs, present):
            return reason
        reason = filters.rejection(needs, recent, filters.CONSTRAINT_FILTERS) if recent else None
        return rejections.Recently(reason) if reason else None

    def candidates(self, needs: Needs, size: Size, partition: str) -> Candidates:
        def work_out() -> Candidates:
            partitions = partition.split(",")
            machines = [m for m in self.inventory.machines.values() if m.serves(partitions)]
            reasons = {
                machine.name: reason
                for machine in machines
                if (reason := _too_small(size, machine) or self.candidate_rejection(needs, machine))
            }
            return Candidates(tuple(machines), {}).without(reasons)

        return self.cached((needs, size, partition), work_out)

    # Faults that come and go

    def _faults(self, name: str) -> set[Fault]:
        node = self.kube_node(name)
        return faults_of(node) if node else set()

    def _with_faults(self, name: str, faults: set[Fault]) -> NodeInfo:
        info = self.info(name)
        return replace(info, node=with_only(info.node, faults))

    def _as_candidate(self, machine: Machine) -> tuple[NodeInfo, NodeInfo | None]:
        """The node with the faults that count now, and with the recent ones too if it has any."""

        def counts(fault: Fault) -> bool:
            asleep = machine.sleeping and is_unreadiness(fault)  # Slurm wakes it for a job
            return not (asleep or self._ignores(machine, fault))

        info, faults = self.info(machine.name), self._faults(machine.name)
        present = {*filter(counts, faults)}
        recent = [
            fault
            for fault in filter(counts, self.history.held.get(info.node.name, ()))
            if not self._is_left_to_slurm(machine, fault)
        ]
        return (
            info if present == faults else self._with_faults(machine.name, present),
            self._with_faults(machine.name, {*present, *recent}) if recent else None,
        )

    def _is_left_to_slurm(self, machine: Machine, fault: Fault) -> bool:
        """Slurm starts no job on a node that is drained, so none needs to exclude it."""
        drains = self._policy.drain_nodes and (
            self.inventory.capabilities.undrains_external or not machine.external
        )
        return causes_a_drain(fault) and (drains or machine.unusable)

    def _ignoring(self, ignores: Callable[[Machine, Fault], bool]) -> "ClusterSnapshot":
        machines = self.inventory.machines.values()
        if not any(ignores(m, fault) for m in machines for fault in self._faults(m.name)):
            return self
        other = self._view()
        other._ignores, other._candidate_infos = ignores, {}
        return other

    def _view(self) -> "ClusterSnapshot":
        other = copy.copy(self)
        other._answers = LRUCache(_MAX_ANSWERS)
        for view in ("after_drains", "after_repairs"):
            setattr(other, view, other)
        return other

    @cached_property
    def after_drains(self) -> "ClusterSnapshot":
        """With the candidates that there will be when our drains have ended."""
        return self._ignoring(self._is_left_to_slurm)

    @cached_property
    def after_repairs(self) -> "ClusterSnapshot":
        """Likewise, and without any taint or pressure on a node that Slurm does not use."""
        return self._ignoring(lambda m, fault: m.unusable or self._is_left_to_slurm(m, fault))

    @cached_property
    def being_removed(self) -> frozenset[str]:
        """Nodes that we may soon delete. No job can get them, and none may name them."""
        drained = (m.name for m in self.inventory.machines.values() if m.ours and m.drained)
        return frozenset(name for name in drained if not self._will_stay(name))

    def _will_stay(self, name: str) -> bool:
        node = self.kube_node(name)
        return bool(node and node.wants_registration and name in self.history.drained_for_health)
