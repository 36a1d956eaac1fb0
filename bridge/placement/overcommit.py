"""Whether pods fit on a node beside the other pods that we have bound there."""

from collections.abc import Sequence

from bridge.model.inventory import Machine
from bridge.model.node import Node
from bridge.model.pod import Needs, Pod
from bridge.model.pod_rules import domain
from bridge.model.pool import least_size
from bridge.model.reasons import rejections
from bridge.model.reasons.base import Rejection
from bridge.model.resources import Size
from bridge.model.storage import Storage
from bridge.placement.kubelet_room import Room
from bridge.placement.node_info import NodeInfo
from bridge.placement.volumes import over_attach_limit


def _are_anti_affine(pods: Sequence[Pod], others: Sequence[Pod], node: Node) -> bool:
    def avoids(pod: Pod, other: Pod) -> bool:
        terms = (t for t in pod.needs.anti_affinity if domain(node, t.topology) is not None)
        return any(term.matches(other.namespace, other.labels) for term in terms)

    with_terms = [each for each in (*pods, *others) if each.needs.anti_affinity]
    return any(
        avoids(pod, other) for pod in pods if pod.needs.anti_affinity for other in others
    ) or any(avoids(each, pod) for each in with_terms for pod in pods if each is not pod)


def overcommit(
    pods: Sequence[Pod],
    others: Sequence[Pod],
    info: NodeInfo,
    storage: Storage,
    *,
    in_pool: bool = False,
) -> Rejection | None:
    """Why the pods cannot all join the others on the node.

    Slurm frees a job's share the moment it ends, so its word is not enough: a pod that is still
    stopping may be using what Slurm has granted again.
    """
    together = least_size(others, joining=pods) if in_pool else least_size((*pods, *others))
    if others and info.machine and not together.fits(info.machine.size):
        return rejections.StillInUse(len(others))
    if _are_anti_affine(pods, others, info.node):
        return rejections.AntiAffinity()
    occupants = [*info.foreign_pods, *others]
    shortage = Room(info.node, occupants).shortage(Needs.together((pod.needs, 1) for pod in pods))
    return shortage or over_attach_limit(pods, occupants, info.node, storage)


def is_full_in_slurm(pod: Pod, machine: Machine | None, used: Size) -> bool:
    """`used` is what our jobs hold there. If they leave no room, the pod can queue for the node."""
    return bool(machine and used.cpus and not (used + pod.size.granted).fits(machine.size))
