"""Tells a back end how much memory each node has, for one that cannot know."""

from bridge.k8s.store import Store
from bridge.model.backend_nodes import BackendNodes
from bridge.model.node import Node
from bridge.model.quantity import MIB


def report_memory(nodes: Store[Node], backend_nodes: BackendNodes) -> None:
    def report(_: Node | None, node: Node | None) -> None:
        if node and not node.is_elsewhere:
            backend_nodes.set_memory(node.slurm_name, node.allocatable.get("memory", 0) // MIB)

    nodes.subscribe(report)
