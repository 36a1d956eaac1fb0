"""The PodGroup of scheduler-plugins. Fluence uses its label, and puts the size in another."""

from dataclasses import replace

from bridge.model import workload
from bridge.model.workload import Gang
from bridge.workloads.gangs.common import OwnerChain, from_pod_group, with_size_from

_PLUGINS_GROUP = "scheduling.x-k8s.io/pod-group"
_FLUENCE_SIZE = "fluence.group-size"


def gang_of(chain: OwnerChain) -> Gang | None:
    labels = chain.pod.labels
    if not (name := labels.get(_PLUGINS_GROUP)):
        return None
    gang = from_pod_group(chain, "coscheduling", workload.PLUGINS_POD_GROUP, name)
    if gang.size or gang.invalid:
        return gang
    if _FLUENCE_SIZE in labels:
        return with_size_from(replace(gang, problem=""), "label", labels, _FLUENCE_SIZE)
    fix = f"Give the gang's size there, or in the pods' label {_FLUENCE_SIZE}."
    return replace(gang, problem=f"{gang.problem} {fix}")
