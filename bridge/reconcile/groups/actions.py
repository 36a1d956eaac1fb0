"""What a decision can ask for. After any that is not `at_rest`, the group is decided again."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from bridge.model.devices import Assignment, DeviceClaim
from bridge.model.job import Job, JobRef, Member, Request
from bridge.model.node import Node, Taint
from bridge.model.pod import Pod, Waiting
from bridge.model.workload import Ref
from bridge.placement.volumes import Order
from bridge.reconcile.groups.observed import Memory


@dataclass(frozen=True)
class ReadJob:
    job_id: int
    nonce: str


@dataclass(frozen=True)
class ReadAccounts:
    job_id: int
    nonce: str


@dataclass(frozen=True)
class ReadPod:
    member: Member


@dataclass(frozen=True)
class ReadParent:
    ref: Ref


@dataclass(frozen=True)
class ReadInventory:
    pass


@dataclass(frozen=True)
class Submit:
    request: Request
    members: tuple[Member, ...]
    count: int
    owner: str = ""


@dataclass(frozen=True)
class Amend:
    job: Job
    request: Request


@dataclass(frozen=True)
class Release:
    job: Job
    cause: Literal["finished", "duplicate", "returned"]


@dataclass(frozen=True)
class Publish:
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
class Bind:
    job: Job
    bindings: tuple[Binding, ...]


@dataclass(frozen=True)
class OrderVolume:
    order: Order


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


Outfit = OrderVolume | CreateClaim | ProtectClaim | FreeClaim | AllocateClaims | NameClaim


@dataclass(frozen=True)
class Prepare:
    """What a bind depends on. If one of these fails, the bind has failed."""

    job: Job
    bindings: tuple[Binding, ...]
    steps: tuple["Action", ...]


@dataclass(frozen=True)
class Evict:
    pod: Pod
    job_id: int
    state: str  # Slurm's word for the job's end, or one of ours
    why: str


@dataclass(frozen=True)
class AwaitRecord:
    """Join the queue for the next free job record."""

    namespace: str


@dataclass(frozen=True)
class Reroute:
    """Make each of a gang's pods a group of its own, or take them back."""

    pods: tuple[Pod, ...]
    alone: bool


@dataclass(frozen=True)
class Remember:
    memory: Memory


@dataclass(frozen=True)
class Notify:
    pod: Pod
    reason: str
    message: str
    warning: bool = True


@dataclass(frozen=True)
class Wait:
    seconds: float


Action = (
    ReadJob | ReadPod | ReadParent | ReadInventory | Submit | Amend | Release | Publish | Tolerate
    | Outfit | Prepare | Bind | Evict | Reroute | Remember | Notify | Wait
    | ReadAccounts | AwaitRecord | TryTolerate
)  # fmt: skip
_RESTFUL = (Notify, Wait, AwaitRecord)


def at_rest(actions: Iterable[Action]) -> bool:
    """None of these changes what is observed."""
    return all(isinstance(action, _RESTFUL) for action in actions)
