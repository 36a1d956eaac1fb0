"""Follows a pod's owners, and collects their annotations, deadline and gang."""

from collections.abc import Callable, Iterator, Sequence

from bridge.model import workload
from bridge.model.pod import Pod
from bridge.model.workload import Gang, Lookup, Precedence, Ref, Workload
from bridge.workloads.annotations import GANG
from bridge.workloads.gangs import declared_gang, ignored_fields, native_pod_group
from bridge.workloads.gangs.common import OwnerChain
from bridge.workloads.gangs.job import opts_in

_MAX_DEPTH = 8  # owner references can form a cycle

Link = tuple[Ref, Lookup]


def _owners(pod: Pod, find: Callable[[Ref], Lookup]) -> list[Link]:
    owners: list[Link] = []
    ref = pod.controller
    while ref and len(owners) < _MAX_DEPTH:
        owners.append((ref, found := find(ref)))
        ref = found.parent.controller if found.parent else None
    return owners


def _annotation_sources(owners: Sequence[Link]) -> Iterator[Link]:
    for (ref, found), above in zip(owners, [*owners[1:], None], strict=False):
        # A ReplicaSet keeps its copy of an annotation that its Deployment has dropped.
        is_copy = above and above[0].kind == workload.DEPLOYMENT and above[1].parent
        # A driver's or a leader's annotations are about itself.
        if ref.kind != workload.POD and not is_copy:
            yield ref, found


def _by_precedence(chain: OwnerChain, gang: Gang | None) -> list[Link]:
    """The sources of annotations, from the weakest to the strongest."""
    sources, find = list(_annotation_sources(chain.owners)), chain.find
    if groups := native_pod_group.groups_of(chain):
        # The release of SchedMD's slurm-bridge that put the pod first also swapped these two.
        sources = [*sources, *groups] if chain.precedence == "pod" else [*groups, *sources]
        if (group := groups[0][1].parent) and group.template_of:
            sources.append((group.template_of, find(group.template_of)))
    if gang and gang.pod_group and gang.pod_group.kind != workload.NATIVE_POD_GROUP:
        sources.append((gang.pod_group, find(gang.pod_group)))
    return sources


def _deleted_owner(owners: Sequence[Link]) -> Ref | None:
    """The owner that was deleted, if any.

    A deletion may orphan the owners below it, so this counts only once they have been read again.
    """
    current = not any(found.due for _, found in owners[:-1])
    return owners[-1][0] if owners and owners[-1][1].gone and current else None


def describe(
    pod: Pod,
    look_up: Callable[[Ref], Lookup],
    precedence: Precedence = "owner",
    namespace_pool: str = "",
) -> tuple[Workload, frozenset[Ref]]:
    """Returns the pod's workload, and the objects that it looked up. Skips unreadable owners."""
    asked: dict[Ref, Lookup] = {}

    def find(ref: Ref) -> Lookup:
        return asked.get(ref) or asked.setdefault(ref, look_up(ref))

    owners = _owners(pod, find)
    chain = OwnerChain(pod, owners, find, precedence)
    gang = declared_gang(chain)
    inherited = tuple(
        (str(ref), found.parent.annotations)
        for ref, found in _by_precedence(chain, gang)
        if found.parent and found.parent.annotations
    )
    ignored = not gang and opts_in(*chain.with_own(layer for _, layer in inherited))
    misplaced = f"The annotation {GANG} has effect only for a Job or a JobSet."
    job = owners[0][1].parent if owners else None
    runs = [ref.uid for ref, _ in owners if ref.kind != workload.CRON_JOB]
    errors = (f"The {ref} {found.absence}." for ref, found in asked.items() if found.unreadable)
    described = Workload(
        inherited=inherited,
        precedence=precedence,
        namespace_pool=namespace_pool,
        owner=runs[-1] if runs else "",
        owner_error=next(errors, ""),
        lost_owner=_deleted_owner(owners),
        deadline=job.deadline if job else None,
        gang=gang,
        warnings=(*ignored_fields.warnings_of(pod, asked),) if gang else (misplaced,) * ignored,
        unread=tuple(ref for ref, found in asked.items() if found.due),
    )
    return described, frozenset(asked)
