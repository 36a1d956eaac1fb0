"""Converts between a pod's record of its job and the condition that stores it."""

import functools

from bridge.formats import pod_condition
from bridge.formats.pod_condition import ChargeV1, ConditionV1, PoolV1, QueueV1, SeatV1, StageV1
from bridge.formats.versions import Unreadable
from bridge.model.job import JobRef, QueueStatus, Slot, Stage
from bridge.model.limits import Charge
from bridge.model.resources import Size

# The model's values are on the left. Those on the right are stored, and never change.
_STORED_STAGES: dict[Stage, StageV1] = {
    "queued": "queued",
    "granted": "granted",
    "returned": "returned",
}
_STAGES = {stored: stage for stage, stored in _STORED_STAGES.items()}


def _stored_queue(queue: QueueStatus) -> QueueV1:
    return QueueV1(
        partition=queue.partition,
        reason=queue.reason,
        detail=queue.detail,
        expected_start=queue.expected_start,
        limit=queue.limit,
        never=queue.never,
        advice=queue.advice,
    )


def _queue(stored: QueueV1) -> QueueStatus:
    return QueueStatus(
        stored.partition,
        stored.reason,
        stored.detail,
        stored.expected_start,
        stored.limit,
        stored.never,
        stored.advice,
    )


def _seat(slot: Slot) -> SeatV1:
    return SeatV1(
        node=slot.node,
        rank=slot.rank,
        inherited=slot.inherited,
        end_time=slot.end_time,
        minutes=slot.minutes,
    )


def reason(job_ref: JobRef) -> str:
    return pod_condition.reason(_STORED_STAGES[job_ref.stage])


@functools.lru_cache(maxsize=256)  # the pods of a pool's job have the same record
def write(job_ref: JobRef) -> str:
    return pod_condition.encode(to_stored(job_ref))


def to_stored(job_ref: JobRef) -> ConditionV1:
    slot, queue, size = job_ref.slot, job_ref.queue, job_ref.pool_size
    charge = job_ref.charge
    return ConditionV1(
        version=1,
        job_id=job_ref.job_id,
        nonce=job_ref.nonce,
        sluid=job_ref.sluid,
        end_time=job_ref.end_time,
        stage=_STORED_STAGES[job_ref.stage],
        gang=job_ref.gang,
        seat=_seat(slot) if slot else None,
        queue=_stored_queue(queue) if queue else None,
        pool=PoolV1(cpus=size.cpus, memory_mib=size.memory_mib) if size else None,
        backend_cluster=job_ref.cluster,
        backend=job_ref.backend,
        charge=ChargeV1(user=charge.user, account=charge.account, qos=charge.qos)
        if charge
        else None,
        time_limit=job_ref.time_limit,
        time_limit_source=job_ref.time_limit_source,
        timelimit_seen=job_ref.timelimit_seen,
    )


@functools.lru_cache(maxsize=256)
def read(message: str) -> JobRef | None:
    """If None, `unreadable` says why."""
    stored = pod_condition.decode(message)
    return None if isinstance(stored, Unreadable) else from_stored(stored)


def from_stored(stored: ConditionV1) -> JobRef:
    slot, queue, pool, charge = stored.seat, stored.queue, stored.pool, stored.charge
    return JobRef(
        job_id=stored.job_id,
        nonce=stored.nonce,
        sluid=stored.sluid,
        end_time=stored.end_time,
        stage=_STAGES[stored.stage],
        gang=stored.gang,
        slot=Slot(slot.node, slot.rank, slot.inherited, slot.end_time, slot.minutes)
        if slot
        else None,
        queue=_queue(queue) if queue else None,
        cluster=stored.backend_cluster,
        backend=stored.backend,
        pool_size=Size(pool.cpus, pool.memory_mib) if pool else None,
        charge=Charge(charge.user, charge.account, charge.qos) if charge else None,
        time_limit=stored.time_limit,
        time_limit_source=stored.time_limit_source,
        timelimit_seen=stored.timelimit_seen,
    )


def unreadable(message: str) -> Unreadable | None:
    stored = pod_condition.decode(message)
    return stored if isinstance(stored, Unreadable) else None
