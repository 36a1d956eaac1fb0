"""What kubelet has left on a node, and so whether it would admit more pods."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from bridge.model.node import Node
from bridge.model.pod import HostPort, Needs, Pod
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.resources import Footprint
from bridge.model.selector import admits
from bridge.model.storage import Volume, VolumeRequest
from bridge.placement.volumes import match


class Room:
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

    @property
    def contents(self) -> object:
        """Two rooms with equal contents admit the same pods, volumes aside."""
        return self._free, self._ports

    @property
    def footprint(self) -> Footprint:
        return Footprint.of(self._free, self._free["pods"])

    def shortage(self, needs: Needs) -> Rejection | None:
        """Why kubelet would refuse a pod, or some of several."""
        if needs.anti_affine:
            return rejections.AntiAffinity()
        for at, wanted in enumerate(needs.host_ports):
            taken = (*self._ports, *(needs.host_ports[:at] if needs.pods > 1 else ()))
            if any(map(wanted.clashes, taken)):
                return rejections.HostPortInUse(wanted.port)
        for resource, amount in needs.requests:
            if amount > self._free[resource]:
                return rejections.Insufficient(resource)
        if not self._has_volumes((*needs.volume_requests, *needs.shared_volume_requests)):
            return rejections.TooFewVolumes()
        return rejections.TooManyPods() if needs.pods > self._free["pods"] else None

    def places(self, needs: Needs) -> int:
        """How many such pods kubelet would take."""
        if self.shortage(needs):
            return 0
        limits = (self._free[resource] // amount for resource, amount in needs.requests)
        most = 1 if needs.host_ports or needs.one_per_node else min((self._free["pods"], *limits))
        own, shared = needs.volume_requests, needs.shared_volume_requests

        def too_many(count: int) -> bool:
            return not self._has_volumes((*own * count, *shared))

        return bisect_left(range(1, most + 1), True, key=too_many) if own else most

    def _has_volumes(self, requests: Sequence[VolumeRequest]) -> bool:
        node, free = self._node, self._free_volumes
        if free is None or all(admits(each.made_on, node) for each in {*requests}):
            return True
        return match(requests, free(node), node) is not None
