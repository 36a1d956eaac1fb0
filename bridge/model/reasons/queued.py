"""Why a pod waits while its job is pending: Slurm's reasons, in plain words."""

import re
from dataclasses import dataclass

from bridge.model.job import QueueStatus
from bridge.model.pod import Pod, Waiting
from bridge.model.reasons.base import Code, Outlook, WaitReason
from bridge.model.text import minute
from bridge.model.wording import BY_BACKEND, SLURM, speaking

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
# Waiting does not help with these.
_NEVER = (
    "AccountNotAllowed", "BadConstraints", "DependencyNeverSatisfied", "InvalidAccount",
    "InvalidQOS", "MaxMemPerLimit", "PartitionConfig", "PartitionDown", "PartitionInactive",
    "PartitionNodeLimit", "PartitionTimeLimit", "QOSNotAllowed", "ReservationDeleted",
)  # fmt: skip
_PER_JOB_LIMIT = re.compile(r"PerJob|PerNode|^QOSMin")
_LIMITS = {
    "QOS": "a limit of its QOS holds it back",
    "Max": "a limit on its user or account holds it back",
    "Assoc": "a limit on its user or account holds it back",
}


def _in_plain_words(reason: str) -> str | None:
    limit = next((text for prefix, text in _LIMITS.items() if reason.startswith(prefix)), None)
    return _LACKS_NODES.get(reason) or _OTHER_REASONS.get(reason) or limit


@dataclass(frozen=True)
class Queued(WaitReason):
    """The `queue` command of the first release parses this text, so it keeps its form."""

    job_id: int
    status: QueueStatus

    @property
    def code(self) -> Code:
        lacks_nodes = self.status.reason in _LACKS_NODES and not self.status.never
        return Code.UNSCHEDULABLE if lacks_nodes else Code.WAITING_FOR_SLURM

    @property
    def outlook(self) -> Outlook:
        if self.status.reason.startswith("JobHeld"):  # a job elsewhere would get round the hold
            return Outlook.NOT_READY
        never = self.status.reason in _NEVER or _PER_JOB_LIMIT.search(self.status.reason)
        return Outlook.STUCK if never or self.status.never else Outlook.IN_LINE

    def __str__(self) -> str:
        status = self.status
        text = f"Slurm job {self.job_id} is queued in {status.partition}"
        if status.limit:
            text += f": {status.limit}"
        elif plain := _in_plain_words(status.reason):
            text += f": {plain.format(id=self.job_id)}"
        if status.reason:
            text += f" ({status.detail or status.reason})"
        start = minute(status.expected_start) if status.expected_start else "not known yet"
        start = "never" if status.never else start
        return f"{text}. Expected start: {start}. {status.advice}".rstrip()


def queue_status(pod: Pod) -> QueueStatus | None:
    """What the pod shows of its job. A release that ignores this leaves an outdated one behind."""
    ref = pod.job_ref
    with speaking(BY_BACKEND.get(ref.backend if ref else "", SLURM)):
        current = ref and ref.queue and Waiting.of(Queued(ref.job_id, ref.queue)) == pod.waiting
    return ref.queue if ref and current else None


@dataclass(frozen=True)
class Starting(WaitReason):
    job_id: int
    default_code = Code.WAITING_FOR_SLURM
    template = "Slurm job {job_id} has its nodes, and Slurm is preparing them."


@dataclass(frozen=True)
class QueuedButBlocked(WaitReason):
    """The pods could not get a job as they are now, and still have one from before."""

    blocker: WaitReason
    queued: WaitReason
    template = "{blocker} Meanwhile, {queued}"

    @property
    def code(self) -> Code:
        return self.blocker.code
