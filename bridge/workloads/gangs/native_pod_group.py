"""Kubernetes' own PodGroup, from 1.36. A pod names it in `spec.schedulingGroup`."""

from bridge.model import workload
from bridge.model.workload import Gang
from bridge.workloads.gangs.common import OwnerChain, from_pod_group


def gang_of(chain: OwnerChain) -> Gang | None:
    name = chain.pod.pod_group
    return from_pod_group(chain, "podgroup", workload.NATIVE_POD_GROUP, name) if name else None
