"""Volcano's PodGroup, which a pod names in an annotation."""

from bridge.formats import names
from bridge.model import workload
from bridge.model.workload import Gang
from bridge.workloads.gangs.common import OwnerChain, annotation, from_pod_group


def gang_of(chain: OwnerChain) -> Gang | None:
    name = annotation(chain.pod, names.VOLCANO_GROUP)
    return from_pod_group(chain, "volcano", workload.VOLCANO_POD_GROUP, name) if name else None
