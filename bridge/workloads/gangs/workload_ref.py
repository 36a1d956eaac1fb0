"""A pod group of a Workload, in Kubernetes 1.35. A pod names it in `spec.workloadRef`."""

from dataclasses import replace

from bridge.model import workload
from bridge.model.text import quoted
from bridge.model.workload import Gang, Ref
from bridge.workloads.gangs.common import OwnerChain, named_gang, with_size


def gang_of(chain: OwnerChain) -> Gang | None:
    pod = chain.pod
    if (member := pod.workload_ref) is None:
        return None
    ref = Ref(workload.WORKLOAD, pod.namespace, member.name)
    name = "/".join(filter(None, (member.name, member.pod_group, member.replica_key)))
    gang, found = replace(named_gang("workload", pod, name), pod_group=ref), chain.find(ref)
    if found.parent is None:
        return replace(gang, problem=f"The Workload {quoted(member.name)} {found.absence}.")
    if (size := found.parent.pod_groups.get(member.pod_group)) is None:
        known = ", ".join(found.parent.pod_groups) or "none"
        problem = f"The {ref} has no pod group {quoted(member.pod_group)}. It has: {known}."
        return replace(gang, problem=problem)
    return with_size(gang, size, f"The {ref}")
