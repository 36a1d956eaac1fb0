"""Converts between a pod's record of its job and the condition that stores it."""

from bridge.formats import pod_condition
from bridge.formats.pod_condition import ConditionV1, SeatV1, StageV1
from bridge.formats.records import Unreadable
from bridge.model.job import JobRef, Slot, Stage

# The model's values are on the left. Those on the right are stored, and never change.
_STORED_STAGES: dict[Stage, StageV1] = {
    "queued": "queued",
    "granted": "granted",
    "returned": "returned",
}
_STAGES = {stored: stage for stage, stored in _STORED_STAGES.items()}


def reason(job_ref: JobRef) -> str:
    return pod_condition.reason(_STORED_STAGES[job_ref.stage])


def write(job_ref: JobRef) -> str:
    slot = job_ref.slot
    stored = ConditionV1(
        version=1,
        job_id=job_ref.job_id,
        nonce=job_ref.nonce,
        sluid=job_ref.sluid,
        end_time=job_ref.end_time,
        stage=_STORED_STAGES[job_ref.stage],
        gang=job_ref.gang,
        seat=SeatV1(node=slot.node, rank=slot.rank, inherited=slot.inherited) if slot else None,
    )
    return pod_condition.encode(stored)


def read(message: str) -> JobRef | None:
    """If None, `unreadable` says why."""
    if isinstance(stored := pod_condition.decode(message), Unreadable):
        return None
    slot = stored.seat
    return JobRef(
        job_id=stored.job_id,
        nonce=stored.nonce,
        sluid=stored.sluid,
        end_time=stored.end_time,
        stage=_STAGES[stored.stage],
        gang=stored.gang,
        slot=Slot(slot.node, slot.rank, slot.inherited) if slot else None,
    )


def unreadable(message: str) -> Unreadable | None:
    stored = pod_condition.decode(message)
    return stored if isinstance(stored, Unreadable) else None
