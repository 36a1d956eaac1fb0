"""Keeps a pod's CPUs, GPUs and NICs in one NUMA node where that is possible.

Slurm prefers cores on the socket of a job's GRES, so a registered node has one socket for each
NUMA node. Where a job has more devices than a pod needs, we make the same choice among them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from bridge.model.devices import ClaimSpec, Device, DeviceRequest
from bridge.model.reasons.base import Rejection
from bridge.placement.device_search import Offer, Picked, pick_devices

Core = list[Device]  # its CPUs


def by_numa_node(layout: Iterable[Core]) -> dict[int, list[Core]]:
    """In the order of Slurm's sockets. It is empty unless each core says where it is."""
    found = defaultdict(list)
    for core in layout:
        if core[0].numa_node is None:
            return {}
        found[core[0].numa_node].append(core)
    return dict(sorted(found.items()))


def pick_aligned(claims: Sequence[ClaimSpec], offer: Offer) -> list[Picked] | Rejection:
    """Like `pick_devices`. Alignment is never bought with a later subrequest."""
    picked = pick_devices(claims, offer)
    if isinstance(picked, Rejection) or len(_numa_nodes(d for p in picked for _, d in p)) < 2:
        return picked
    for number in _numa_nodes(d for claim in claims for r in claim.requests for d in offer(r)):

        def local(request: DeviceRequest, number: int = number) -> list[Device]:
            return [each for each in offer(request) if each.numa_node in (number, None)]

        aligned = pick_devices(claims, local)
        if not isinstance(aligned, Rejection) and _requests(aligned) == _requests(picked):
            return aligned
    return picked


def _numa_nodes(devices: Iterable[Device]) -> list[int]:
    return sorted({each.numa_node for each in devices if each.numa_node is not None})


def _requests(picked: Sequence[Picked]) -> list[list[str]]:
    return [[request.name for request, _ in pairs] for pairs in picked]
