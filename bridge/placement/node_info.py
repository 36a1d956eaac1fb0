"""All that a filter may know of one node."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.model.devices import Devices
from bridge.model.inventory import Inventory, Machine
from bridge.model.node import Node
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.placement.kubelet_room import Room


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeInfo:
    node: Node  # each class of its DRA devices counts as an extended resource
    machine: Machine | None  # the same node in Slurm
    foreign_pods: Sequence[Pod]  # those that other schedulers have put there
    room: Room  # what those leave
    devices: Devices
    inventory: Inventory
    policy: Policy
