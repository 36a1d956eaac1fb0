"""The parts of Flux's replies that we read."""

from dataclasses import dataclass
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from bridge.flux.sets import read_hosts, read_ids


class Empty(BaseModel):
    pass


class Event(BaseModel):
    name: str
    timestamp: float = 0
    context: dict[str, Any] = {}


class Children(BaseModel):
    core: str = ""
    gpu: str = ""


class Ranks(BaseModel):
    rank: str
    children: Children


@dataclass(frozen=True, slots=True)
class Host:
    rank: int
    name: str
    cores: frozenset[int]
    gpus: frozenset[int]


class Execution(BaseModel):
    ranks: list[Ranks] = Field(alias="R_lite")
    nodelist: list[str]
    properties: dict[str, str] = {}
    starttime: float = 0
    expiration: float = 0


class R(BaseModel):
    """A set of resources (RFC 20)."""

    execution: Execution

    def hosts(self) -> list[Host]:
        """The names follow the sorted ranks. Raises ValueError."""
        held: dict[int, tuple[frozenset[int], frozenset[int]]] = {}
        for each in self.execution.ranks:
            ids = frozenset(read_ids(each.children.core)), frozenset(read_ids(each.children.gpu))
            held |= dict.fromkeys(read_ids(each.rank), ids)
        pairs = zip(sorted(held), read_hosts(self.execution.nodelist), strict=True)
        return [Host(rank, name, *held[rank]) for rank, name in pairs]


class Jobspec(BaseModel):
    """Its user has written it, so any value may be of any type."""

    record: object = Field(None, validation_alias=AliasPath("attributes", "user", "slurm-bridge"))
    queue: object = Field(None, validation_alias=AliasPath("attributes", "system", "queue"))
    test: object = Field(None, validation_alias=AliasPath("attributes", "system", "exec", "test"))


class JournalEntry(BaseModel):
    id: int  # -1 marks the end of the backlog
    events: list[Event]
    jobspec: Jobspec | None = None
    r: R | None = Field(None, alias="R")


class ResourceEvents(BaseModel):
    events: list[Event]


class Submitted(BaseModel):
    id: int


class Lookup(BaseModel):
    """Each is the text of a key in the job's directory."""

    eventlog: str = ""
    signed: str = Field("", alias="J")
    r: str = Field("", alias="R")


class Attribute(BaseModel):
    value: str


class Drain(BaseModel):
    reason: str = ""


class ResourceStatus(BaseModel):
    r: R = Field(alias="R")
    drain: dict[str, Drain] = {}
    online: str = ""
    exclude: str = ""
    torpid: str = ""


class Queue(BaseModel):
    requires: list[str] = []
    parent: str | None = None  # of a virtual queue, which has its parent's nodes


class Config(BaseModel):
    queues: dict[str, Queue] = {}
    default_queue: str | None = Field(
        None, validation_alias=AliasPath("policy", "jobspec", "defaults", "system", "queue")
    )
