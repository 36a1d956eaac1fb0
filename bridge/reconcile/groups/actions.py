"""What a step can ask for. After any action that is not `at_rest`, the group is decided again."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from bridge.model.devices import Assignment, DeviceClaim
from bridge.model.job import Job, JobRef, Member, Request
from bridge.model.node import Node, Taint
from bridge.model.pod import Pod, Waiting
from bridge.model.pool import Waiter
from bridge.model.reasons.base import Event, Eviction
from bridge.model.reservation import Reservation
from bridge.model.workload import Ref
from bridge.placement.volumes import VolumeBinding
from bridge.reconcile.groups.retries import Retries

# Direct reads, for answers that a cache cannot give


@dataclass(frozen=True)
class ReadJob:
    job_id: int
    nonce: str


@dataclass(frozen=True)
class ReadAccounting:
    job_id: int
    nonce: str


@dataclass(frozen=True)
class ReadInventory:
    pass


@dataclass(frozen=True)
class ReadPod:
    member: Member


@dataclass(frozen=True)
class ReadOwner:
    ref: Ref


# Writes to the back end


@dataclass(frozen=True)
class Submit:
    request: Request
    members: tuple[Member, ...]
    count: int  # of requests in a row for the same thing
    owner: str = ""
    reservations: tuple[Reservation, ...] = ()
    is_first_choice: bool = False  # it excludes more nodes than the filters do


@dataclass(frozen=True)
class UpdateJob:
    job: Job
    request: Request


@dataclass(frozen=True)
class SetTimeLimit:
    job: Job
    minutes: int


@dataclass(frozen=True)
class Shrink:
    job: Job
    nodes: frozenset[str]  # to release
    pods: tuple[Pod, ...]  # to tell


@dataclass(frozen=True)
class Release:
    job: Job
    cause: Literal["finished", "duplicate", "returned"]
    exit_code: int | None = field(default=None, compare=False)  # of its pods


# Writes to pods


@dataclass(frozen=True)
class SetStatus:
    """Record a pod's job, and why it waits."""

    pod: Pod
    job_ref: JobRef | None
    waiting: Waiting | None


@dataclass(frozen=True)
class Tolerate:
    pod: Pod
    taint: Taint


@dataclass(frozen=True)
class TryTolerate:
    """For an autoscaler's sake. If it fails, the group goes on without it."""

    pod: Pod
    taint: Taint
    tries: int = 1  # in a row, with this one


@dataclass(frozen=True)
class Binding:
    pod: Pod
    node: Node
    rank: int


@dataclass(frozen=True)
class PreBind:
    """What a bind depends on. If one of these steps fails, the bind has failed."""

    job: Job
    bindings: tuple[Binding, ...]
    steps: tuple["Action", ...]


@dataclass(frozen=True)
class Bind:
    job: Job
    bindings: tuple[Binding, ...]
    record: JobRef | None = None  # of its one pod, if that is to be written after the bind


@dataclass(frozen=True)
class Evict:
    pod: Pod
    job_id: int
    cause: Eviction


@dataclass(frozen=True)
class Notify:
    pod: Pod
    event: Event


# Writes for volumes and devices


@dataclass(frozen=True)
class BindVolume:
    binding: VolumeBinding


@dataclass(frozen=True)
class CreateClaim:
    pod: Pod


@dataclass(frozen=True)
class ProtectClaim:
    claim: DeviceClaim


@dataclass(frozen=True)
class FreeClaim:
    claim: DeviceClaim


@dataclass(frozen=True)
class AllocateClaims:
    assignments: tuple[tuple[Assignment, Pod], ...]


@dataclass(frozen=True)
class NameClaim:
    pod: Pod


# Changes within this process


@dataclass(frozen=True)
class Regroup:
    """Make each of a gang's pods a group of its own, or take them back."""

    pods: tuple[Pod, ...]
    alone: bool


@dataclass(frozen=True)
class JoinPool:
    """Wait for room in a pool. A pod that waits there already keeps its turn."""

    waiter: Waiter


@dataclass(frozen=True)
class LeavePool:
    """Give up the room that a pool has set aside."""


@dataclass(frozen=True)
class StayInPool:
    """Without this, a pod loses its turn in its pool, and any room that is set aside for it."""


@dataclass(frozen=True)
class SaveRetries:
    retries: Retries


@dataclass(frozen=True)
class Wait:
    """Decide again after this long, if nothing has changed by then."""

    seconds: float
    polls: bool = False  # until then, no change of a node or of another group's pod wakes it


@dataclass(frozen=True)
class WantLimits:
    """Decide again once this user's limits have been read, and whenever they change."""

    user: str
    since: float = float("-inf")  # a read before this time will not do


@dataclass(frozen=True)
class WaitForJobRecord:
    """Join the queue for the next free job record."""

    namespace: str


ClaimAction = BindVolume | CreateClaim | ProtectClaim | FreeClaim | AllocateClaims | NameClaim
Action = (
    ReadJob | ReadAccounting | ReadInventory | ReadPod | ReadOwner
    | Submit | UpdateJob | SetTimeLimit | Shrink | Release
    | SetStatus | Tolerate | TryTolerate | PreBind | Bind | Evict | Notify
    | ClaimAction
    | JoinPool | LeavePool | StayInPool
    | Regroup | SaveRetries | Wait | WaitForJobRecord | WantLimits
)  # fmt: skip


_AT_REST = (Notify, StayInPool, Wait, WaitForJobRecord, WantLimits)


def at_rest(actions: Iterable[Action]) -> bool:
    """None of these changes what the next snapshot would show."""
    return all(isinstance(action, _AT_REST) for action in actions)
