"""An index of the nodes where Slurm would grant more than kubelet has left."""

from collections.abc import Callable
from typing import NamedTuple

from cachetools import LRUCache

from bridge.k8s.cache import Cache
from bridge.model.backend_nodes import BackendNodes
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.placement.foreign_pod_usage import FreeCapacity, Task

_MAX_TASKS = 1024


class Overstated(NamedTuple):
    name: str
    places: int  # how many such tasks kubelet has room for
    is_much_overstated: bool


class CapacityIndex:
    """Nodes are keyed by Slurm name. `on_change` is called when a node's capacity may differ."""

    def __init__(
        self,
        policy: Policy,
        backend_nodes: BackendNodes,
        cache: Cache,
        on_change: Callable[[str], None],
    ) -> None:
        self._policy = policy
        self._backend_nodes = backend_nodes
        self._cache = cache
        self._on_change = on_change
        self._named = cache.nodes.index(lambda node: node.name)
        self._kube_nodes = cache.nodes.index(lambda node: node.slurm_name)
        self._free_capacity: dict[str, FreeCapacity] = {}
        self._overstated: LRUCache[tuple[Task, str], list[Overstated]] = LRUCache(_MAX_TASKS)
        cache.nodes.subscribe(self._on_node)
        cache.foreign_pods.subscribe(self._on_foreign_pod)
        backend_nodes.on_machine(self._on_machine)

    def _forget(self, name: str) -> None:
        if self._free_capacity.pop(name, None) or self._backend_nodes.status(name):
            self._overstated.clear()
            self._on_change(name)

    def _on_machine(self, name: str) -> None:
        known, inventory = self._free_capacity.get(name), self._backend_nodes.inventory
        if not (known and inventory and known.machine == inventory.machines.get(name)):
            self._forget(name)

    def _on_node(self, before: Node | None, after: Node | None) -> None:
        relevant = [n and (n.slurm_name, n.allocatable, self._is_ours(n)) for n in (before, after)]
        for node in filter(None, (before, after)) if relevant[0] != relevant[1] else ():
            self._forget(node.slurm_name)

    def _is_ours(self, node: Node) -> bool:
        return node.tainted_by in (None, self._policy.instance)

    def _on_foreign_pod(self, before: Pod | None, after: Pod | None) -> None:
        if before != after and (pod := after or before):
            for node in self._named(pod.node or ""):
                self._forget(node.slurm_name)

    def our_pods(self, name: str) -> list[Pod]:
        return [pod for node in self._kube_nodes(name) for pod in self._cache.pods_on(node.name)]

    def free_capacity(self, name: str) -> FreeCapacity | None:
        """None for a node that our pods cannot use."""
        if name not in self._free_capacity and (inventory := self._backend_nodes.inventory):
            machine, kube_nodes = inventory.machines.get(name), self._kube_nodes(name)
            if machine and len(kube_nodes) == 1 and self._is_ours(kube_nodes[0]):
                foreign = self._cache.foreign_pods_on(kube_nodes[0].name)
                self._free_capacity[name] = FreeCapacity.of(
                    machine, kube_nodes[0], foreign, self._policy.gres
                )
        return self._free_capacity.get(name)

    def overstated(self, task: Task, partition: str) -> list[Overstated]:
        """Only nodes that could take such a task at all: jobs exclude the others."""
        if (task, partition) not in self._overstated:
            inventory, partitions, found = self._backend_nodes.inventory, partition.split(","), []
            for name, machine in inventory.machines.items() if inventory else ():
                usable = machine.serves(partitions) and not machine.unusable
                if usable and (free := self.free_capacity(name)) and (places := free.places(task)):
                    found.append(Overstated(name, places, free.is_much_overstated))
            self._overstated[task, partition] = found
        return self._overstated[task, partition]
