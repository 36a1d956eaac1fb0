"""Why a pod waits before it has a job, and after its job has started."""

from collections.abc import Mapping
from dataclasses import dataclass

from bridge.model.errors import InvalidRequestError, NotAllowedError
from bridge.model.job import Request
from bridge.model.reasons.base import ClaimProblem, Code, Outlook, Rejection, WaitReason
from bridge.model.reasons.endings import JobEnded
from bridge.model.reasons.events import UnreadableRecord
from bridge.model.reasons.limits import Obstacle
from bridge.model.reasons.rejections import listed
from bridge.model.text import counted, duration
from bridge.model.workload import COMPOSITE_POD_GROUP, Gang, Level, Ref

_MAX_COMPONENTS = 4
_MAX_NODES = 5

# The pod itself


@dataclass(frozen=True)
class Gated(WaitReason):
    gates: tuple[str, ...]
    default_code = Code.SCHEDULING_GATED

    def __str__(self) -> str:
        return f"No Slurm job until these scheduling gates are gone: {', '.join(self.gates)}."


@dataclass(frozen=True)
class Invalid(WaitReason):
    error: InvalidRequestError
    template = "{error}"

    @property
    def code(self) -> Code:
        return Code.NOT_ALLOWED if isinstance(self.error, NotAllowedError) else Code.INVALID_REQUEST


@dataclass(frozen=True)
class ClaimsNotReady(WaitReason):
    problems: tuple[ClaimProblem, ...]
    member: str = ""  # the pod that has them, in a gang
    default_code = Code.WAITING_FOR_CLAIM

    def __str__(self) -> str:
        problems = " ".join(map(str, self.problems))
        return f"Pod {self.member}: {problems}" if self.member else problems


@dataclass(frozen=True)
class BindsRefused(WaitReason):
    jobs: int
    errors: Mapping[str, str]  # the API server's, by node
    pause: float  # seconds
    default_code = Code.INVALID_REQUEST

    def __str__(self) -> str:
        nodes, error = ", ".join([*self.errors][:_MAX_NODES]), [*self.errors.values()][-1]
        return (
            f"The API server refused the pod on each of {self.jobs} Slurm jobs, on {nodes}: "
            f"{error.rstrip('.')}. One more job is requested after {self.pause / 60:.0f} minutes, "
            "or at once if any label of the pod changes."
        )


@dataclass(frozen=True)
class RecordUnreadable(WaitReason):
    record: UnreadableRecord
    default_code = Code.UNREADABLE_RECORD
    template = "{record}"


# Its owners


class OwnersUnread(WaitReason):
    default_code = Code.WAITING_FOR_OWNER
    template = "The pod's owners have not been read yet."


@dataclass(frozen=True)
class OwnerUnreadable(WaitReason):
    explanation: str
    default_code = Code.WAITING_FOR_OWNER
    template = "{explanation}"


@dataclass(frozen=True)
class OwnerGone(WaitReason):
    owner: Ref
    default_code = Code.WAITING_FOR_OWNER
    template = "The {owner} is gone, so Kubernetes will delete this pod."


# Its gang


@dataclass(frozen=True)
class GangIncomplete(WaitReason):
    gang: str
    size: int
    present: int
    gated: int
    default_code = Code.WAITING_FOR_GANG

    def __str__(self) -> str:
        gates = f", not counting {self.gated} behind scheduling gates" if self.gated else ""
        return (
            f"The gang {self.gang} has {self.present} of its {self.size} pods{gates}. "
            "It holds no node until all are there."
        )


@dataclass(frozen=True)
class GroupIncomplete(WaitReason):
    """A CompositePodGroup, or a PodGroup below one, is short of its minimum."""

    level: Level
    present: int
    default_code = Code.WAITING_FOR_GANG

    def __str__(self) -> str:
        what = "complete groups" if self.level.ref.kind == COMPOSITE_POD_GROUP else "pods"
        return (
            f"The {self.level.ref} has {self.present} of the {self.level.least} {what} that it "
            "needs. Its pods hold no node until all are there."
        )


@dataclass(frozen=True)
class GangSizeUnknown(WaitReason):
    gang: Gang
    template = "{gang.problem}"

    @property
    def code(self) -> Code:
        return Code.INVALID_REQUEST if self.gang.invalid else Code.WAITING_FOR_GANG


class LeavingGang(WaitReason):
    default_code = Code.WAITING_FOR_GANG
    template = "The pod is leaving its gang."


@dataclass(frozen=True)
class ExtraMember(WaitReason):
    gang: str
    others: int
    default_code = Code.WAITING_FOR_GANG

    def __str__(self) -> str:
        return (
            f"The gang {self.gang} starts with {counted(self.others, 'other pod')}. "
            "This one then gets a Slurm job of its own."
        )


class GroupLeftOut(ExtraMember):
    def __str__(self) -> str:
        return (
            f"The gang {self.gang} starts with {counted(self.others, 'other pod')}. "
            "This pod's group is not complete, so it is not among them."
        )


@dataclass(frozen=True)
class GroupTooLate(WaitReason):
    job_id: int
    default_code = Code.WAITING_FOR_GANG
    template = (
        "The CompositePodGroup has started without this pod's group, which waits until Slurm job "
        "{job_id} has ended."
    )


# The request for a job


@dataclass(frozen=True)
class BackendUnavailable(WaitReason):
    cause: str
    default_code = Code.SLURM_UNAVAILABLE
    template = "Slurm cannot be asked at present: {cause}."


def _asked(request: Request) -> str:
    parts = [counted(request.cpus, "CPU"), f"{request.memory_mib} MiB", request.gres]
    size = ", ".join(filter(None, parts))
    if request.packed:
        size = f"{request.members} tasks of {size}"
    elif request.min_nodes > 1:
        size = f"{request.min_nodes} nodes with {size}"
    return f"{size} in {request.partition}"


def _sent_with(request: Request) -> str:
    named = {"account": request.account, "QOS": request.qos}
    parts = [f"the user {request.user}" if request.user else "the bridge's own user"]
    parts += [
        f"the {what} {name}" if name else f"the default {what}" for what, name in named.items()
    ]
    if (minutes := request.time_limit) is None:
        return f"{', '.join(parts)} and the default time limit"
    time = f"a time limit of {duration(minutes)}" if minutes else "no time limit"
    return f"{', '.join(parts)} and {time}"


@dataclass(frozen=True)
class RequestRefused(WaitReason):
    request: Request
    error: str
    by_a_limit: bool = False
    obstacle: Obstacle | None = None
    advice: str = ""
    default_code = Code.REFUSED_BY_SLURM

    def __str__(self) -> str:
        asked = " and ".join(map(_asked, self.request.components[:_MAX_COMPONENTS]))
        obstacle = str(self.obstacle or "")
        sentences = (
            f"Slurm refused the job: {self.error}.",
            f"It asked for {asked}, with {_sent_with(self.request)}.",
            obstacle and f"{obstacle[0].upper()}{obstacle[1:]}.",
            self.advice or "An edit of the pod's annotations is tried at once.",
        )
        return " ".join(filter(None, sentences))


@dataclass(frozen=True)
class JobEndedEarly(WaitReason):
    ending: JobEnded | None  # None if Slurm no longer has the job
    default_code = Code.WAITING_FOR_SLURM

    def __str__(self) -> str:
        what = self.ending or "Its Slurm job went away"
        return f"{what} before the pod was bound. Another will be requested."


class TakeOverPending(WaitReason):
    default_code = Code.WAITING_FOR_SLURM
    template = "Its job from the earlier scheduler is being taken over."


class TooManyJobRecords(WaitReason):
    default_code = Code.WAITING_FOR_SLURM
    template = (
        "The bridge has as many jobs on record as `maxJobRecords` allows. The pod waits its turn."
    )


class ConflictingPodFirst(WaitReason):
    default_code = Code.WAITING_FOR_SLURM
    template = "A pod that it may not share a node with is being placed first."


class ReplicaPlacedFirst(WaitReason):
    default_code = Code.WAITING_FOR_SLURM
    template = "Another pod that its affinity or topology spread counts is being placed first."


class ReplicaQueuedFirst(WaitReason):
    default_code = Code.UNSCHEDULABLE
    template = (
        "An identical pod that its affinity or topology spread counts is waiting in Slurm's "
        "queue, or is being placed. This pod is submitted once that one has a node."
    )

    @property
    def outlook(self) -> Outlook:
        return Outlook.IN_LINE


# The job runs, and the pod cannot be bound yet


@dataclass(frozen=True)
class _JobRuns(WaitReason):
    job_id: int
    default_code = Code.WAITING_FOR_NODE


@dataclass(frozen=True)
class NodeNotListed(_JobRuns):
    node: str
    template = "Slurm job {job_id} runs, but {node} is not in Slurm's list of nodes yet."


@dataclass(frozen=True)
class NodesRejected(_JobRuns):
    rejections: Mapping[str, Rejection]

    def __str__(self) -> str:
        return f"Slurm job {self.job_id} runs, but {listed(self.rejections)}."


@dataclass(frozen=True)
class NodeBooting(_JobRuns):
    node: str
    seconds: int
    template = (
        "Slurm job {job_id} runs, and waits up to {seconds} s for {node} to be Ready, "
        "since Slurm has just powered it up."
    )


@dataclass(frozen=True)
class EarlierPodStopping(_JobRuns):
    node: str
    template = "Slurm job {job_id} runs, and waits for an earlier pod on {node} to stop."


class PredecessorStopping(_JobRuns):
    template = "Slurm job {job_id} runs, and the pod takes its predecessor's place once that stops."


class JobCannotTakeMembers(_JobRuns):
    template = "Slurm job {job_id} runs, for the gang's earlier pods, and cannot take the new ones."


@dataclass(frozen=True)
class VolumePending(_JobRuns):
    claim: str
    default_code = Code.WAITING_FOR_CLAIM
    template = "Slurm job {job_id} runs, and waits for the volume of {claim}."
