"""The states of a node that come and go, and the node as it would be without them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from bridge.model.node import Node, Taint

_CORDONED, _NOT_READY = "cordoned", "not Ready"
_READINESS_TAINTS = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/shutdown",
)
_CORDON_TAINT = "node.kubernetes.io/unschedulable"

Fault = Taint | str  # a taint, a cordon, a lack of readiness, or the name of a pressure


@dataclass(frozen=True)
class History:
    """What the nodes' present state does not show."""

    # The faults that have just ended, and still count; by Kubernetes' name.
    held: Mapping[str, Collection[Fault]] = field(default_factory=dict)
    woke_at: Mapping[str, float] = field(default_factory=dict)  # by Slurm's name; monotonic
    # Those that we drained for a cordon or a lack of readiness; by Slurm's name.
    drained_for_health: frozenset[str] = frozenset()


def faults_of(node: Node) -> set[Fault]:
    states = (node.cordoned and _CORDONED, not node.ready and _NOT_READY, node.pressure)
    taints = (replace(taint, time_added=None) for taint in node.taints)
    return {*taints, *(state for state in states if isinstance(state, str))}


def with_only(node: Node, faults: Collection[Fault]) -> Node:
    states = {fault for fault in faults if isinstance(fault, str)}
    taints = (fault for fault in faults if isinstance(fault, Taint))
    return replace(
        node,
        cordoned=_CORDONED in states,
        ready=_NOT_READY not in states,
        pressure=min(states - {_CORDONED, _NOT_READY}, default=None),
        taints=tuple(sorted(taints, key=repr)),
    )


def is_unreadiness(fault: Fault) -> bool:
    return fault.key in _READINESS_TAINTS if isinstance(fault, Taint) else fault == _NOT_READY


def causes_a_drain(fault: Fault) -> bool:
    is_cordon = fault.key == _CORDON_TAINT if isinstance(fault, Taint) else fault == _CORDONED
    return is_cordon or is_unreadiness(fault)
