"""Kubernetes' own PodGroup, from 1.36. A pod names it in `spec.schedulingGroup`.

From 1.37 a PodGroup can be the child of a CompositePodGroup, and that of another. The highest of
those that has the `gang` policy is then the pod's gang.
"""

from collections.abc import Sequence
from dataclasses import replace

from bridge.model import workload
from bridge.model.workload import Gang, Level, Lookup, Parent, Ref
from bridge.workloads.gangs.common import (
    OwnerChain,
    from_pod_group,
    held_up_by,
    invalid,
    named_gang,
)

_MAX_LEVELS = 4  # Kubernetes' own limit


def groups_of(chain: OwnerChain) -> list[tuple[Ref, Lookup]]:
    """The pod's PodGroup, and the groups above it as far as they can be read. Nearest first."""
    pod, groups = chain.pod, list[tuple[Ref, Lookup]]()
    ref = Ref(workload.NATIVE_POD_GROUP, pod.namespace, pod.pod_group) if pod.pod_group else None
    while ref and len(groups) <= _MAX_LEVELS:
        groups.append((ref, found := chain.find(ref)))
        ref = found.parent.composite if found.parent else None
    return groups


def _with_topology(gang: Gang, parents: Sequence[tuple[Ref, Parent]], top: int) -> Gang:
    """`top` is the index of the group that is the gang. Its pods can share one domain each."""
    rules = [(at, ref, p.topology_key) for at, (ref, p) in enumerate(parents) if p.topology_key]
    if not rules:
        return gang
    (at, highest, key), unsized = rules[-1], replace(gang, size=None, basic=False)
    if at > top:
        return invalid(
            unsized,
            f"slurm-bridge cannot keep the groups of the {highest} in one {key}, since they are "
            "scheduled separately. Give it the gang policy, or remove its schedulingConstraints.",
        )
    if lower := next((ref for _, ref, other in rules if other != key), None):
        return invalid(
            unsized,
            f"slurm-bridge cannot honour different topology keys in the {lower} and in the "
            f"{highest} above it. Keep one.",
        )
    return replace(gang, topology=(highest, key))


def gang_of(chain: OwnerChain) -> Gang | None:
    if not (name := chain.pod.pod_group):
        return None
    gang, groups = (
        from_pod_group(chain, "podgroup", workload.NATIVE_POD_GROUP, name),
        groups_of(chain),
    )
    if gang.size is None:
        return gang
    unsized = replace(gang, size=None)
    if len(groups) > _MAX_LEVELS:
        return invalid(
            unsized,
            f"The CompositePodGroups above the {gang.pod_group} form a cycle, or more than "
            f"{_MAX_LEVELS} levels with it. Correct their parentCompositePodGroupName.",
        )
    if held_up := next(filter(None, (held_up_by(unsized, *each) for each in groups)), None):
        return held_up
    parents = [(ref, found.parent) for ref, found in groups if found.parent]
    top = max((at for at, (_, parent) in enumerate(parents) if not parent.basic), default=None)
    if not top:
        return _with_topology(replace(gang, basic=top is None), parents, 0)
    levels = tuple(Level(ref, max(parent.size or 1, 1)) for ref, parent in parents[top::-1])
    whole = named_gang("compositepodgroup", chain.pod, levels[0].ref.name)
    return _with_topology(
        replace(gang, key=whole.key, name=whole.name, levels=levels), parents, top
    )
