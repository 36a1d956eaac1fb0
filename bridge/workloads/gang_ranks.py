"""The rank that a gang's member is given at its bind. No two that run have the same.

That holds across jobs, since a late member has a job of its own and is still in the gang.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from bridge.model.pod import Pod
from bridge.workloads.ranks import has_index, in_rank_order, index_of, leads


def _follow_indexes(pods: Sequence[Pod]) -> bool:
    """Each has an index that no other has, and those that are bound have it as their rank."""
    seen = set()
    for pod in pods:
        index = index_of(pod)
        if index is None or index in seen or pod.rank not in (None, index):
            return False
        seen.add(index)
    return not any(leads(pod) and index_of(pod) for pod in pods)


def _rank_by_order(pod: Pod, members: Sequence[Pod]) -> int | None:
    """The one after that of the member before it. None if its labels give it no place."""
    if not (has_index(pod) or leads(pod)):
        return None
    rank = -1
    for each in in_rank_order(members):
        rank = rank + 1 if each.rank is None else each.rank
        if each.uid == pod.uid:
            break
    return rank


def ranks_of(
    pods: Sequence[Pod], slots: Mapping[str, int], siblings: Iterable[Pod]
) -> dict[str, int]:
    """By UID. `slots` has the number of each pod's slot, if they are bound in the gang's job."""
    uids = {pod.uid for pod in pods}
    others = [pod for pod in siblings if pod.uid not in uids]
    live = [pod for pod in others if pod.active or pod.unbound]
    if _follow_indexes([*pods, *live]):
        return {pod.uid: index_of(pod) or 0 for pod in pods}
    taken = {pod.rank for pod in live}
    taken |= {pod.slot.rank for pod in live if pod.unbound and pod.slot and not slots}
    ranks, known = {}, [*pods, *live, *(pod for pod in others if pod.finished)]
    for pod in pods:
        wanted = slots[pod.uid] if slots else _rank_by_order(pod, known)
        if wanted is not None and wanted not in taken:
            ranks[pod.uid] = wanted
            taken.add(wanted)
    first = int(any(pod.unbound and leads(pod) for pod in live))
    free = (rank for rank in count(first) if rank not in taken)
    return {pod.uid: ranks[pod.uid] if pod.uid in ranks else next(free) for pod in pods}
