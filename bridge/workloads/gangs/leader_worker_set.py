"""LeaderWorkerSet. Each replica, which is a leader and its workers, is a gang."""

from dataclasses import replace

from bridge.formats import names
from bridge.model.workload import Gang
from bridge.workloads.gangs.common import OwnerChain, named_gang, with_size_from

_LWS = "leaderworkerset.sigs.k8s.io"


def gang_of(chain: OwnerChain) -> Gang | None:
    pod = chain.pod
    if not (key := pod.labels.get(f"{_LWS}/group-key")):
        return None
    gang = named_gang("lws", pod, key)
    if name := pod.labels.get(f"{_LWS}/name"):  # the key is a hash
        index = pod.labels.get(f"{_LWS}/group-index", "0")
        gang = replace(gang, name=f"{pod.namespace}/{name}-{index}")
    leader_first = any(found.parent and found.parent.leader_first for _, found in chain.owners)
    if leader_first and pod.labels.get(f"{_LWS}/worker-index") == "0":
        return replace(gang, size=1)
    return with_size_from(gang, "annotation", pod.annotations, names.LWS_SIZE)
