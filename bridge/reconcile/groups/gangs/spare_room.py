"""Gives later members the room that their gang's job holds for its minResources."""

from collections.abc import Sequence
from itertools import count

from bridge.model.errors import InvalidRequestError
from bridge.model.job import JobMeta
from bridge.model.pod import Pod
from bridge.reconcile.groups.allocation import Allocation
from bridge.reconcile.groups.gangs.free_slots import SlotMatcher
from bridge.workloads.annotations import options_of


def _suits_job(pod: Pod, meta: JobMeta) -> bool:
    """It asks for nothing that the job lacks, such as another account or a node feature."""
    try:
        own = options_of(pod)
    except InvalidRequestError:
        return False
    stated = {
        "account": own.account, "constraints": own.constraints, "group": own.group_id,
        "licenses": own.licenses, "qos": own.qos, "reservation": own.reservation,
        "time_limit": own.timelimit, "user": own.user_id, "wckey": own.wckey,
    }  # fmt: skip
    held = str(meta.spec.get("gres", ""))
    return (
        all(value in (None, meta.spec.get(key)) for key, value in stated.items())
        and not (own.exclusive and meta.sharing != "node")
        and all(each.name == "gpu" for each in (*pod.gres, *own.gres))
        and all(f"gres/gpu:{each.type}:" in held for each in own.gres if each.type)
    )


def fill_spare_room(
    matcher: SlotMatcher, allocation: Allocation, pods: Sequence[Pod], now: float
) -> None:
    """Their slots are numbered after those that the job was requested for."""
    if not (allocation.job.meta.has_spare_room and allocation.active and pods):
        return
    deleted = (each.pod for each in allocation.terminations.deleted if (each.stops_by or 0) > now)
    stopping = [*deleted, *(p for p in allocation.placed if p.terminating and not p.stopped)]
    owed = (each.predecessor for each in matcher.left if each.predecessor and not each.in_use)
    for pod in (*stopping, *owed):
        matcher.set_aside(pod)
    used = {pod.slot.rank for pod in (*allocation.active, *stopping) if pod.slot}
    numbers = (number for number in count(allocation.job.meta.slots) if number not in used)
    number = next(numbers)
    for pod in (pod for pod in pods if pod.uid not in matcher.slots):
        if _suits_job(pod, allocation.job.meta) and matcher.add(pod, number):
            number = next(numbers)
