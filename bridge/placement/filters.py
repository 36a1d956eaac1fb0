"""Each filter takes one pod's needs and one node, and gives None or the reason against it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from bridge.model.node import Node
from bridge.model.pod import HostPort, Needs, Pod
from bridge.model.policy import Policy
from bridge.model.selector import admits
from bridge.model.storage import Volume, VolumeRequest
from bridge.placement.volumes import match

REPELLED = "ruled out by pod anti-affinity"
PORT_TAKEN = "using one of the pod's host ports"
MIXED = "left out, since one request cannot name every type of whole GPU"


def _available(_needs: Needs, node: Node, policy: Policy) -> str | None:
    if node.tainted_by not in (None, policy.instance):
        return "kept for another slurm-bridge"
    if node.cordoned:
        return "cordoned"
    if not node.ready:
        return "not Ready"
    return f"under {node.pressure}" if node.pressure else None


def _selected(needs: Needs, node: Node, _policy: Policy) -> str | None:
    if any(node.labels.get(key) != value for key, value in needs.node_selector):
        return "outside the pod's nodeSelector"
    if not admits(needs.affinity, node):
        return "outside the pod's node affinity"
    if not all(admits(selector, node) for selector in needs.volumes):
        return "out of reach of the pod's volumes"
    return None


def _unrivalled(needs: Needs, node: Node, _policy: Policy) -> str | None:
    reasons = (REPELLED, PORT_TAKEN, MIXED) if needs.barred else ()
    return next((reason for reason in reasons if (node.name, reason) in needs.barred), None)


def _tolerated(needs: Needs, node: Node, policy: Policy) -> str | None:
    for taint in node.taints:
        hard = taint.effect != "PreferNoSchedule"
        if hard and not policy.reserves(taint) and not needs.tolerates(taint):
            return f"tainted {taint.key}{f'={taint.value}' if taint.value else ''}:{taint.effect}"
    return None


def objection(needs: Needs, node: Node, policy: Policy) -> str | None:
    """Why Kubernetes would keep the pod off this node, whatever room it has."""
    checks = (_available, _selected, _tolerated, _unrivalled)
    reasons = (check(needs, node, policy) for check in checks)
    return next(filter(None, reasons), None)


class Room:
    """What kubelet has left on a node, beside these pods."""

    def __init__(
        self,
        node: Node,
        occupants: Iterable[Pod],
        free_volumes: Callable[[Node], Sequence[Volume]] | None = None,
    ) -> None:
        """With no `free_volumes`, claims are not considered."""
        self._node = node
        self._free_volumes = free_volumes
        self._free = Counter(node.allocatable)
        self._ports: list[HostPort] = []
        for pod in occupants:
            for resource, amount in (*pod.needs.requests, ("pods", 1)):
                self._free[resource] -= amount
            self._ports += pod.needs.host_ports

    def shortage(self, needs: Needs) -> str | None:
        """Why kubelet would refuse a pod, or some of several."""
        if needs.clash:
            return REPELLED
        for at, wanted in enumerate(needs.host_ports):
            rivals = (*self._ports, *(needs.host_ports[:at] if needs.pods > 1 else ()))
            if any(wanted.clashes(taken) for taken in rivals):
                return f"using host port {wanted.port}"
        for resource, amount in needs.requests:
            if amount > self._free[resource]:
                return f"short of {resource} in Kubernetes"
        if not self._has_volumes((*needs.volume_requests, *needs.shared_volume_requests)):
            return "unable to give each of the pod's claims a volume"
        return "at kubelet's maxPods" if needs.pods > self._free["pods"] else None

    def places(self, needs: Needs) -> int:
        """How many such pods kubelet would take."""
        if self.shortage(needs):
            return 0
        limits = (self._free[resource] // amount for resource, amount in needs.requests)
        most = 1 if needs.host_ports or needs.one_per_node else min((self._free["pods"], *limits))

        def too_many(count: int) -> bool:
            return not self._has_volumes(
                (*needs.volume_requests * count, *needs.shared_volume_requests)
            )

        return (
            bisect_left(range(1, most + 1), True, key=too_many) if needs.volume_requests else most
        )

    def _has_volumes(self, volume_requests: Sequence[VolumeRequest]) -> bool:
        node, free = self._node, self._free_volumes
        if free is None or all(admits(want.made_on, node) for want in {*volume_requests}):
            return True
        return match(volume_requests, free(node), node) is not None
