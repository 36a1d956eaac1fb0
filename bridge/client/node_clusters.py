"""Each cluster's overview, and which of Kubernetes' nodes are its own."""

from collections.abc import Iterable, Mapping

from bridge.client.access import Access
from bridge.model.command_queries import Overview
from bridge.model.node import Node
from bridge.model.quantity import MIB
from bridge.placement.node_clusters import Claim, claim_on, seen_from


async def overviews(access: Access) -> dict[str, Overview]:
    """Of the clusters that answer."""
    return await access.ask(lambda _, queries: queries.overview())


def with_memory(view: Overview, nodes: Iterable[Node]) -> Overview:
    """For a back end that counts none, a node's memory is what kubelet has for pods."""
    own = (node for node in nodes if not node.is_elsewhere)
    return view.with_memory({n.slurm_name: n.allocatable.get("memory", 0) // MIB for n in own})


class NodeClaims:
    """A cluster that has not been read is taken to have the nodes that were tainted for it."""

    def __init__(
        self, access: Access, views: Mapping[str, Overview], nodes: Iterable[Node]
    ) -> None:
        inventories = {
            n: views[n].inventory if n in views else None for n in access.policy.clusters
        }
        # A lone Slurm has every node, whatever its label.
        self.all = [(n, claim_on(n, inventories) if inventories else Claim("")) for n in nodes]

    def seen_from(self, cluster: str) -> list[Node]:
        """All nodes, with a mark on those that the cluster must not use."""
        return [seen_from(cluster, node, claim) for node, claim in self.all]

    def of(self, cluster: str) -> list[Node]:
        """Its own nodes, and those that it knows but must not use."""
        return [node for node in self.seen_from(cluster) if not node.is_elsewhere]
