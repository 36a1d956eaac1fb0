"""Each filter takes one pod's needs and one node, and gives None or the reason against it."""

import re
from collections import Counter
from collections.abc import Iterable

from bridge.model.node import Node
from bridge.model.pod import HostPort, Needs, Pod, Requirement
from bridge.model.policy import Policy

_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


def _holds(requirement: Requirement, node: Node) -> bool:
    value = node.name if requirement.on_name else node.labels.get(requirement.key)
    match requirement.operator, requirement.values:
        case "In", values:
            return value in values
        case "NotIn", values:
            return value not in values
        case "Exists", _:
            return value is not None
        case "DoesNotExist", _:
            return value is None
        case "Gt" | "Lt", (bound,) if value and all(map(_INTEGER.fullmatch, (value, bound))):
            return (
                int(value) > int(bound) if requirement.operator == "Gt" else int(value) < int(bound)
            )
    return False


def _available(_needs: Needs, node: Node, policy: Policy) -> str | None:
    if node.tainted_by not in (None, policy.instance):
        return "kept for another slurm-bridge"
    if node.cordoned:
        return "cordoned"
    return None if node.ready else "not Ready"


def _selected(needs: Needs, node: Node, _policy: Policy) -> str | None:
    if any(node.labels.get(key) != value for key, value in needs.node_selector):
        return "outside the pod's nodeSelector"
    if needs.affinity is not None and not any(
        term and all(_holds(requirement, node) for requirement in term) for term in needs.affinity
    ):
        return "outside the pod's node affinity"
    return None


def _tolerated(needs: Needs, node: Node, policy: Policy) -> str | None:
    for taint in node.taints:
        hard = taint.effect != "PreferNoSchedule"
        if hard and not policy.reserves(taint) and not needs.tolerates(taint):
            return f"tainted {taint.key}{f'={taint.value}' if taint.value else ''}:{taint.effect}"
    return None


def objection(needs: Needs, node: Node, policy: Policy) -> str | None:
    """Why Kubernetes would keep the pod off this node, however empty."""
    reasons = (check(needs, node, policy) for check in (_available, _selected, _tolerated))
    return next(filter(None, reasons), None)


def _clash(one: HostPort, other: HostPort) -> bool:
    overlap = not one.address or not other.address or one.address == other.address
    return overlap and (one.port, one.protocol) == (other.port, other.protocol)


class Room:
    """What kubelet has left on a node, beside these pods."""

    def __init__(self, node: Node, occupants: Iterable[Pod]) -> None:
        self._free = Counter(node.allocatable)
        self._ports: list[HostPort] = []
        for pod in occupants:
            self._free.subtract(dict(pod.needs.requests, pods=1))
            self._ports += pod.needs.host_ports

    def shortage(self, needs: Needs) -> str | None:
        """Why kubelet would refuse a pod, or some of several."""
        for at, wanted in enumerate(needs.host_ports):
            rivals = (*self._ports, *(needs.host_ports[:at] if needs.pods > 1 else ()))
            if any(_clash(wanted, taken) for taken in rivals):
                return f"using host port {wanted.port}"
        for resource, amount in needs.requests:
            if amount > self._free[resource]:
                return f"short of {resource} in Kubernetes"
        return "at kubelet's maxPods" if needs.pods > self._free["pods"] else None

    def places(self, needs: Needs) -> int:
        """How many such pods kubelet would take."""
        if self.shortage(needs):
            return 0
        limits = (self._free[resource] // amount for resource, amount in needs.requests)
        return 1 if needs.host_ports else min((self._free["pods"], *limits))
