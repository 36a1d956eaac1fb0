"""What a decision can ask for. After any but Notify and Wait, the group is decided again."""

from dataclasses import dataclass
from typing import Literal

from bridge.model.job import Job, Member, Placeholder, Request
from bridge.model.node import Node
from bridge.model.pod import Pod, Waiting
from bridge.reconcile.groups.observed import Memory


@dataclass(frozen=True)
class ReadJob:
    job_id: int
    nonce: str


@dataclass(frozen=True)
class ReadPod:
    member: Member


@dataclass(frozen=True)
class ReadInventory:
    pass


@dataclass(frozen=True)
class Submit:
    request: Request
    members: tuple[Member, ...]
    count: int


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
    placeholder: Placeholder | None
    waiting: Waiting | None


@dataclass(frozen=True)
class Tolerate:
    pod: Pod


@dataclass(frozen=True)
class Bind:
    pod: Pod
    node: Node
    job: Job


@dataclass(frozen=True)
class Evict:
    pod: Pod
    job: Job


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
    ReadJob | ReadPod | ReadInventory | Submit | Amend | Release | Publish | Tolerate | Bind | Evict
    | Remember | Notify | Wait
)  # fmt: skip
