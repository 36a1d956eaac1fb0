"""Converts between a pod's record of its job and the condition that stores it."""

from bridge.formats import pod_condition
from bridge.formats.pod_condition import ConditionV1, SeatV1, StageV1
from bridge.formats.records import Unreadable
from bridge.model.job import Placeholder, Seat, Stage

# The model's values are on the left. Those on the right are stored, and never change.
_STORED_STAGES: dict[Stage, StageV1] = {
    "queued": "queued",
    "granted": "granted",
    "returned": "returned",
}
_STAGES = {stored: stage for stage, stored in _STORED_STAGES.items()}


def reason(placeholder: Placeholder) -> str:
    return pod_condition.reason(_STORED_STAGES[placeholder.stage])


def write(placeholder: Placeholder) -> str:
    seat = placeholder.seat
    stored = ConditionV1(
        version=1,
        job_id=placeholder.job_id,
        nonce=placeholder.nonce,
        sluid=placeholder.sluid,
        end_time=placeholder.end_time,
        stage=_STORED_STAGES[placeholder.stage],
        gang=placeholder.gang,
        seat=SeatV1(node=seat.node, rank=seat.rank, inherited=seat.inherited) if seat else None,
    )
    return pod_condition.encode(stored)


def read(message: str) -> Placeholder | None:
    """If None, `unreadable` says why."""
    if isinstance(stored := pod_condition.decode(message), Unreadable):
        return None
    seat = stored.seat
    return Placeholder(
        job_id=stored.job_id,
        nonce=stored.nonce,
        sluid=stored.sluid,
        end_time=stored.end_time,
        stage=_STAGES[stored.stage],
        gang=stored.gang,
        seat=Seat(seat.node, seat.rank, seat.inherited) if seat else None,
    )


def unreadable(message: str) -> Unreadable | None:
    stored = pod_condition.decode(message)
    return stored if isinstance(stored, Unreadable) else None
