"""Which of several clusters a node belongs to. The scheduler and the commands share this."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bridge.formats.names import CLUSTER_LABEL
from bridge.model.inventory import Inventory
from bridge.model.node import Node
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.clusters import InSeveralClusters, InUnknownCluster

# By each cluster's name, in order of preference. None for one that has not been read.
Inventories = Mapping[str, Inventory | None]


@dataclass(frozen=True, slots=True)
class Claim:
    cluster: str | None = None  # it may be one that the bridge no longer serves
    dispute: Rejection | None = None
    known_in: tuple[str, ...] = ()


def claim_on(node: Node, inventories: Inventories) -> Claim:
    """The label decides, or else being known in just one cluster.

    A node that none knows stays with the one that had it. If none had, the first may register it.
    """
    on_record = (node.tainted_for, *node.claimed_by)  # this stands for a cluster that is not read
    known_in = tuple(
        name
        for name, inventory in inventories.items()
        if (node.slurm_name in inventory.machines if inventory else name in on_record)
    )
    if label := node.labels.get(CLUSTER_LABEL, "").lower():
        return (
            Claim(label) if label in inventories else Claim(None, InUnknownCluster(label), known_in)
        )
    if len(known_in) > 1:
        return Claim(None, InSeveralClusters(known_in), known_in)
    first = next(iter(inventories)) if all(inventories.values()) else None
    return Claim(known_in[0] if known_in else node.tainted_for or first)


def seen_from(cluster: str, node: Node, claim: Claim) -> Node:
    """Other clusters' nodes stay in sight, since affinity and spread count the pods there."""
    if claim.cluster == cluster:
        return node
    if claim.dispute and cluster in claim.known_in:
        return replace(node, dispute=claim.dispute)
    return replace(node, is_elsewhere=True)
