"""The gang sources: the ways in which a workload can declare that its pods form a gang.

To add a source:

1. Add a module here with `def gang_of(chain: OwnerChain) -> Gang | None`. It returns None if the
   pod does not use that source. common.py has the building blocks, and volcano.py and kueue.py are
   short examples.
2. List the module in SOURCES below.

A source sees all of a pod's labels, and the metadata of its owners. To save memory, the caches drop
everything else that no source needs. So list any annotation that it reads in GANG_ANNOTATIONS
(formats/names.py), and if it reads the spec of a new kind, add that to READERS (k8s/parents.py).
"""

from collections.abc import Callable
from dataclasses import replace

from bridge.model import workload
from bridge.model.workload import Gang
from bridge.workloads.gangs import (
    coscheduling,
    job,
    kueue,
    leader_worker_set,
    native_pod_group,
    volcano,
    workload_ref,
)
from bridge.workloads.gangs.common import OwnerChain, invalid

# If a pod uses several sources, the first one here wins.
SOURCES: tuple[Callable[[OwnerChain], Gang | None], ...] = (
    native_pod_group.gang_of,
    workload_ref.gang_of,
    coscheduling.gang_of,
    kueue.gang_of,
    volcano.gang_of,
    leader_worker_set.gang_of,
    job.gang_of,
)


def _beside_basic(basic: Gang, other: Gang | None) -> Gang:
    """Kubernetes can give any Job a PodGroup that asks for no gang."""
    if other and basic.topology:
        return invalid(
            replace(basic, size=None),
            f"The {basic.pod_group} has a topology constraint and the basic policy, but its pods "
            f"also declare the gang {other.name}. Give the PodGroup the gang policy.",
        )
    return other or basic


def declared_gang(chain: OwnerChain) -> Gang | None:
    gangs = filter(None, (source(chain) for source in SOURCES))
    if (gang := next(gangs, None)) and gang.basic:
        gang = _beside_basic(gang, next(gangs, None))
    for ref, found in chain.owners[:1]:
        if gang and ref.kind == workload.JOB:
            if found.parent is None:
                return replace(gang, retries_left=0)
            done = found.parent.done if gang.done is None else gang.done
            return replace(gang, done=done, retries_left=found.parent.retries_left)
    return gang
