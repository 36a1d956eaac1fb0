"""Whether to try an immediate allocation.

A miss leaves a FAILED job in the accounts, and starts any preemption that the job is entitled to.
So try only when it should succeed, and could harm nobody if it did not.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from bridge.model.job import Job, Request
from bridge.model.resources import Size
from bridge.slurmrest.survey import Survey

_NOTHING = Size()


def usage(jobs: Iterable[Job]) -> Mapping[str, Size]:
    used: dict[str, Size] = defaultdict(Size)
    for job in jobs:
        if job.live:
            for node, share in job.shares.items():
                used[node] += share
    return used


def is_plain(request: Request) -> bool:
    """An allocate ignores the user, and we cannot judge room for the rest."""
    plain_gres = request.gres == (f"gres/gpu:{request.gpus}" if request.gpus else None)
    special = (
        request.user,
        request.group,
        request.constraints,
        request.licenses,
        request.reservation,
        request.others,  # only the backfill scheduler starts a heterogeneous job
    )
    return plain_gres and not any(special) and request.priority != 0


def is_harmless(request: Request, survey: Survey) -> bool:
    qos = (request.qos or "").split(",")  # the default QOS could be any
    return survey.harmless.issuperset(request.partition.split(",")) and (
        survey.harmless_qos is None or survey.harmless_qos.issuperset(qos)
    )


def has_room(
    request: Request, survey: Survey, ours_then: Mapping[str, Size], ours_now: Mapping[str, Size]
) -> bool:
    """`ours_then` is our jobs' usage at the time of the survey."""
    partitions, excluded = request.partition.split(","), set(request.excluded)
    wanted = request.members if request.packed else request.min_nodes
    for name, used_then in survey.used.items():
        machine = survey.inventory.machines[name]
        if name in excluded or not machine.serves(partitions):
            continue
        native = used_then - ours_then.get(name, _NOTHING)
        used = native + ours_now.get(name, _NOTHING)
        rivals = {"node": used, "label": native, "any": _NOTHING}[request.sharing]
        places = request.size.places(machine.size - used) if rivals.cpus <= 0 else 0
        wanted -= places if request.packed else min(places, 1)
        if wanted <= 0:
            return True
    return False
