"""A PodGroup's minResources: room that a gang's job holds for members that come later."""

from collections import Counter
from collections.abc import Sequence

from bridge.model.gres import GresTable
from bridge.model.job import Request
from bridge.model.pod import Pod
from bridge.model.resources import Amounts, Size


def beyond(members: Sequence[Pod]) -> Amounts:
    """Those of the gang's minResources that are more than these pods have between them.

    There are none unless the gang starts whole, since other members have had their part.
    """
    gang = members[0].workload.gang
    if not (gang and gang.min_resources) or len(members) < (gang.size or 1):
        return {}
    own: Counter[str] = Counter()
    for pod in members:
        own.update(pod.amounts)
    return {name: amount for name, amount in gang.min_resources if amount > own[name]}


def room_for(members: Sequence[Pod], table: GresTable) -> Size | None:
    """All that the job is to hold, with 0 for what is not stated. None if the pods fill that."""
    gang, more = members[0].workload.gang, beyond(members)
    if not (gang and more) or table.measure(more)[0] == Size():
        return None
    return table.measure(dict(gang.min_resources))[0]


def warnings_of(members: Sequence[Pod], request: Request, table: GresTable) -> list[str]:
    """About the amounts that the job will not hold."""
    names = [
        name
        for name, amount in beyond(members).items()
        if not request.spare or table.measure({name: amount})[0] == Size()
    ]
    if not names:
        return []
    why = (
        "a job holds spare room only in CPUs, memory and GPUs"
        if request.spare or room_for(members, table) is None
        else "the nodes that suit the first pods cannot hold it in equal shares, or the pods' "
        "affinity or volumes choose their nodes"
    )
    return [f"The PodGroup's minResources has no effect for {', '.join(names[:5])}, since {why}."]
