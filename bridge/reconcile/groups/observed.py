"""All that a decision about one group may look at. Times are monotonic."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from bridge.model.errors import RefusedError, SlurmError
from bridge.model.job import Job, Request
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.stock import Stock
from bridge.placement.cluster import ClusterSnapshot

_ACCOUNTING_POLICY = 2050  # Slurm's error


@dataclass(frozen=True, slots=True)
class Attempt:
    """The latest request for a job."""

    request: Request
    at: float
    count: int = 1  # in a row, for the same thing
    error: SlurmError | None = None
    jitter: float = 1  # so that groups which failed together do not come back together

    @property
    def hit_a_limit(self) -> bool:
        """One of Slurm's accounting, such as MaxSubmitJobs."""
        return isinstance(self.error, RefusedError) and self.error.code == _ACCOUNTING_POLICY


@dataclass(frozen=True, slots=True)
class Setback:
    """Binds to a running job's nodes that failed."""

    nonce: str
    at: float
    count: int  # in a row
    errors: Mapping[str, str]  # the API server's words, by Slurm's name for the node
    refused: bool  # it said no, where otherwise it gave no usable answer


@dataclass(frozen=True, slots=True)
class Refusals:
    """The jobs that were given back because the API server refused a bind or a claim."""

    annotation_hash: Hashable  # of the pods
    nonces: frozenset[str]
    errors: Mapping[str, str]  # the API server's words, by Slurm's name for the node
    at: float  # of the latest
    lapsed: bool = False  # the pause after the latest is over


@dataclass(frozen=True, slots=True)
class Ordered:
    """The volumes that were asked for on a running job's nodes."""

    nonce: str
    at: float
    claims: frozenset[str] = frozenset()  # the UIDs of those that went to a provisioner


@dataclass(frozen=True, slots=True)
class Fate:
    """What the accounts say of a job that Slurm does not know."""

    nonce: str
    at: float  # when they were first asked
    state: str | None  # None unless they show its end
    failed_at: float | None = None  # set if they gave no answer


@dataclass(frozen=True, slots=True)
class Memory:
    """What paces a group's retries. Losing it in a restart costs time, and never safety."""

    attempt: Attempt | None = None
    setback: Setback | None = None
    ordered: Ordered | None = None
    blocked: tuple[str, float] | None = None  # a running job with an unfit node: (nonce, since)
    unfit: frozenset[str] = frozenset()  # the nodes that it is blocked by
    waking: tuple[str, float] | None = None  # likewise, with a node that was powered down
    refusals: Refusals | None = None
    untolerated: tuple[int, float] | None = None  # an optional toleration failed: (tries, when)
    impossible: tuple[str, float] | None = None  # a pending job that is of no use: (nonce, since)
    short: tuple[str, float] | None = None  # a pending job that has lost a member: (nonce, since)
    untold_since: float | None = None  # when what a short gang's pods say became outdated
    lost: frozenset[str] = frozenset()  # the nonces of jobs that Slurm says it does not have
    fate: Fate | None = None
    unamendable: str | None = None  # the nonce of a pending job that must be replaced
    overtaken: str | None = None  # the nonce of a job that started while we amended it
    shunned: Mapping[str, tuple[float, str]] = field(default_factory=dict)  # node: (since, why)
    given_back: int = 0  # how many jobs have led to a node's being shunned
    unseatable: frozenset[str] = frozenset()  # UIDs that could not take a predecessor's place


class Neighbour(NamedTuple):  # a node's are all made afresh for each bind, and a tuple is cheap
    """A pod of ours that may be running on a node, whether or not its object still exists."""

    pod: Pod
    stops_by: float | None = None  # set once it has been told to stop
    jobless: bool = False  # Slurm has taken back its share


class Census(Protocol):
    """What is known of all our pods, of whatever group."""

    def exists(self, uid: str) -> bool: ...

    def recording(self, nonce: str) -> Sequence[Pod]:
        """The pods that name this job as theirs."""

    def departed(self, nonce: str) -> Sequence[Neighbour]:
        """Those that did so, and have been deleted."""

    def last_exit(self, nonce: str) -> float | None:
        """When one of a gang job's pods last stopped."""

    def gone_by(self, uid: str) -> float | None:
        """When a deleted pod has surely stopped."""

    def neighbours(self, node: str) -> Sequence[Neighbour]:
        """By Kubernetes' name for the node."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Observed:
    key: str
    policy: Policy
    pods: Sequence[Pod]
    latecomers: Sequence[Pod] = ()  # they declare this gang, but are each a group of their own
    jobs: Sequence[Job]
    memory: Memory
    cluster: ClusterSnapshot | None  # None until Slurm has been read
    census: Census
    stock: Stock
    equip: Callable[[Pod], Pod]  # for pods from the census; `pods` and `latecomers` have had it
    must_wait: Callable[[Sequence[Pod]], bool]  # for a rival that is being placed
    native_use: Callable[[str], Size]  # by Slurm's name for the node
    our_use: Callable[[str], Size]  # likewise; by pods that have a running job
    wall: float  # Unix time
    trespassing: Callable[[str], float | None] = lambda _: None  # since when, by UID
    foreign_use: Callable[[str], Size] = lambda _: Size()  # that a job of ours stands for
    missed: Callable[[Pod], Mapping[str, str]] = lambda _: {}  # the reason, by node
    offered: bool = False  # a place under a submit limit may be free
    braked: bool = False
    taking_over: bool = False
    over_cap: bool = False
    slurm_trouble: str | None = None
    unreadable: str | None = None  # why the group must be left alone
    searched_at: float = 0
