"""Slurm's states and reasons, in plain words."""

import re
from datetime import datetime

from bridge.model.errors import InvalidRequestError, NotAllowedError
from bridge.model.job import Job, Phase, Request
from bridge.model.pod import Waiting
from bridge.model.text import counted, minute, timestamp

# Reasons of the PodScheduled condition. Autoscalers buy nodes for the first, and only for it.
UNSCHEDULABLE = "Unschedulable"
GATED = "SchedulingGated"
INVALID = "InvalidRequest"
FORBIDDEN = "NotAllowed"
QUEUED = "WaitingForSlurm"
REFUSED = "RefusedBySlurm"
UNAVAILABLE = "SlurmUnavailable"
BLOCKED = "WaitingForNode"
SHORT = "WaitingForGang"
CLAIMS = "WaitingForClaim"
UNREAD = "WaitingForOwner"
REASONS = (
    UNSCHEDULABLE, GATED, INVALID, FORBIDDEN, QUEUED, REFUSED, UNAVAILABLE, BLOCKED, SHORT, CLAIMS,
    UNREAD,
)  # fmt: skip
OVER_CAP = Waiting(
    QUEUED,
    "The bridge has as many jobs on record as `maxJobRecords` allows. The pod waits its turn.",
)

_PENDING = re.compile(
    r"Slurm job \d+ is queued in [^(]*?(?:\((?P<code>.*)\))?\. "
    r"Expected start: (?:(?P<start>\d{4}-\d\d-\d\d \d\d:\d\d) UTC|not known yet)\."
)
_LACKS_NODES = {
    "Resources": "no suitable node is free",
    "Priority": "other jobs are ahead of it",
    "ReqNodeNotAvail": "the nodes that suit it are down, drained or reserved",
    "NodeDown": "the nodes that suit it are down",
    "BadConstraints": "no node meets its constraints",
    "Constraints": "no node meets its constraints at present",
}
_OTHER_REASONS = {
    "JobHeldUser": "it is held until `scontrol release {id}`",
    "JobHeldAdmin": "it is held until an admin runs `scontrol release {id}`",
    "BeginTime": "its begin time has not come",
    "Dependency": "it waits for another job",
    "DependencyNeverSatisfied": "it waits for a job that has failed, so it cannot start",
    "Licenses": "the licences that it needs are in use",
    "Reservation": "its reservation has not begun, or is full",
    "ReservationDeleted": "its reservation was deleted",
    "PartitionDown": "the partition is down",
    "PartitionInactive": "the partition is inactive",
    "PartitionConfig": "it asks for more than the partition allows, so it cannot start as it is",
    "PartitionNodeLimit": "the partition does not allow that many nodes, or too many are down",
    "PartitionTimeLimit": "its timelimit is over the partition's, so it cannot start as it is",
    "MaxMemPerLimit": "it asks for more memory than the partition allows",
    "InvalidAccount": "its account is not valid",
    "InvalidQOS": "its QOS is not valid",
    "AccountNotAllowed": "the partition does not admit its account",
    "QOSNotAllowed": "the partition does not admit its QOS",
    "SchedDefer": "Slurm has put off scheduling it",
}
_LIMITS = {
    "QOS": "a limit of its QOS holds it back",
    "Max": "a limit on its user or account holds it back",
    "Assoc": "a limit on its user or account holds it back",
}
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost its node or its partition",
    "BOOT_FAIL": "lost its node",
    "DEADLINE": "reached its deadline",
    "SUSPENDED": "was suspended",
    "PENDING": "was put back in the queue",
}


def pending(job: Job, earlier: Waiting | None = None) -> Waiting:
    """An update wipes Slurm's reason until its next pass. Meanwhile the `earlier` one stands."""
    if job.phase is Phase.STARTING:
        return Waiting(QUEUED, f"Slurm job {job.id} has its nodes, and Slurm is preparing them.")
    text = f"Slurm job {job.id} is queued in {job.partition}"
    if not job.reason and earlier and earlier.message.startswith((f"{text}: ", f"{text} (")):
        return earlier
    if job.reason:
        limit = next((v for k, v in _LIMITS.items() if job.reason.startswith(k)), None)
        plain = _LACKS_NODES.get(job.reason) or _OTHER_REASONS.get(job.reason) or limit
        code = job.detail[:200] or job.reason
        text += f": {plain.format(id=job.id)} ({code})" if plain else f" ({code})"
    start = minute(job.expected_start) if job.expected_start else "not known yet"
    reason = UNSCHEDULABLE if job.reason in _LACKS_NODES else QUEUED
    return Waiting(reason, f"{text}. Expected start: {start}.")


def gist(waiting: Waiting) -> tuple[str, int | None]:
    """Slurm's reason, or else ours, and the expected start: the reverse of `pending`."""
    if not (match := _PENDING.fullmatch(waiting.message)):
        return waiting.reason, None
    start = match["start"] and int(datetime.fromisoformat(f"{match['start']}Z").timestamp())
    return match["code"] or waiting.reason, start or None


def invalid(error: InvalidRequestError) -> Waiting:
    return Waiting(FORBIDDEN if isinstance(error, NotAllowedError) else INVALID, str(error))


def short(name: str, size: int, missing: int, gated: int) -> Waiting:
    gates = f", not counting {gated} behind scheduling gates" if gated else ""
    return Waiting(
        SHORT,
        f"The gang {name} has {size - missing} of its {size} pods{gates}. "
        "It holds no node until all are there.",
    )


def fate(job: Job) -> str:
    return _ENDINGS.get(job.state, "ended")


def ended(job_id: int, state: str) -> str:
    return f"Slurm job {job_id} {_ENDINGS.get(state, 'ended')} ({state})"


def ending(job: Job) -> str:
    return ended(job.id, job.state)


def near_its_end(job: Job) -> str:
    cause = "is being preempted, and ends" if job.preempted else "reaches its time limit"
    return f"Slurm job {job.id} {cause} at {timestamp(job.end_time or 0)}"


def stranded(job: Job) -> str:
    return f"Another pod of its gang could not be bound, and Slurm job {job.id} is given back"


def disruption_reason(state: str) -> str:
    """Such as SlurmJobTimeout or SlurmJobNodeFail."""
    return f"SlurmJob{state.title().replace('_', '')}"


def _asked(request: Request) -> str:
    parts = [counted(request.cpus, "CPU"), f"{request.memory_mib} MiB", request.gres]
    size = ", ".join(filter(None, parts))
    if request.packed:
        size = f"{request.members} tasks of {size}"
    elif request.min_nodes > 1:
        size = f"{request.min_nodes} nodes with {size}"
    return f"{size} in {request.partition}"


def refusal(request: Request, error: Exception) -> Waiting:
    asked = " and ".join(map(_asked, request.components[:4]))
    return Waiting(
        REFUSED,
        f"Slurm refused the job: {error}. It asked for {asked}. "
        "An edit of the pod's annotations is tried at once.",
    )


def unavailable(cause: object) -> Waiting:
    return Waiting(UNAVAILABLE, f"Slurm cannot be asked at present: {cause}.")


def bound(job: Job, node: str) -> str:
    end = f"ends at {minute(job.end_time)}" if job.end_time else "has no time limit"
    return f"Bound to {node} on Slurm job {job.id}, which {end}."
