"""Which waiting pods a change in the cluster concerns."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from bridge.model.inventory import Inventory
from bridge.model.pod import Needs
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.member_rules import topology_keys

_MAX_NODES = 200  # to judge more, for each kind of pod, would cost more than waking every group


@dataclass(frozen=True, slots=True)
class Interest:
    """What the request for one kind of pod depends on."""

    needs: Needs
    partitions: frozenset[str]  # empty for all
    in_gang: bool  # it matters how many such pods a node can take
    shows_reasons: bool  # its message may count the nodes by the reason against each
    topology_key: str | None = None  # the label of the domain that it asks for


def _settings(inventory: Inventory) -> object:
    return replace(inventory, machines={}), bool(inventory.machines)


def _verdict(cluster: ClusterSnapshot, name: str, interest: Interest) -> object:
    """All that one node adds to the request or to the message."""
    machine, needs = cluster.inventory.machines.get(name), interest.needs
    if machine is None or not machine.serves(interest.partitions):
        return None
    views = (cluster, cluster.after_drains, cluster.after_repairs)
    reasons = [
        cluster.rejection(needs, name),
        *(view.candidate_rejection(needs, machine) for view in views),
    ]
    if all(reasons):
        shown = (reasons, machine.size) if interest.shows_reasons else None
        return machine.partitions, name in cluster.being_removed, shown
    info = cluster.info(name)
    room = info.room.contents if interest.in_gang else None
    keys = (interest.topology_key or "", *sorted(topology_keys(needs) if interest.in_gang else ()))
    domain = [info.node.labels.get(key) for key in keys]
    return machine, name in cluster.being_removed, reasons, info.node.allocatable, room, domain


class ClusterChange:
    """The difference between two snapshots, volumes and DRA devices aside."""

    def __init__(self, before: ClusterSnapshot, after: ClusterSnapshot) -> None:
        self._before, self._after = before, after
        names = () if before is after else before.names | after.names
        self._nodes = [name for name in names if before.facts(name) != after.facts(name)]
        other_settings = _settings(before.inventory) != _settings(after.inventory)
        self._is_global = other_settings or len(self._nodes) > _MAX_NODES
        self._answers: dict[Interest, bool] = {}

    def concerns(self, interests: Collection[Interest]) -> bool:
        return self._is_global or (bool(self._nodes) and any(map(self._concerns, interests)))

    def _concerns(self, interest: Interest) -> bool:
        if interest.in_gang and interest.needs.volumes:  # any node's labels may pin a member
            return True
        if interest not in self._answers:
            self._answers[interest] = any(
                _verdict(self._before, name, interest) != _verdict(self._after, name, interest)
                for name in self._nodes
            )
        return self._answers[interest]
