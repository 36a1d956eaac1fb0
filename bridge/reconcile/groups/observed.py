"""All that a decision about one group may look at. Times are monotonic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from bridge.model.errors import SlurmError
from bridge.model.job import Job, Request
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.placement.floor import Floor


@dataclass(frozen=True, slots=True)
class Attempt:
    """The latest request for a job."""

    request: Request
    at: float
    count: int = 1  # in a row, for the same thing
    error: SlurmError | None = None


@dataclass(frozen=True, slots=True)
class Blockage:
    """A running job whose pod could not be bound."""

    nonce: str
    since: float
    rejection: str | None = None  # the API server's words, if it refused the bind
    rejected_at: float = 0


@dataclass(frozen=True, slots=True)
class Memory:
    """What paces a group's retries. Losing it in a restart costs time, and never safety."""

    attempt: Attempt | None = None
    blockage: Blockage | None = None
    lost: str | None = None  # the nonce of a job that Slurm says it does not have
    unamendable: str | None = None  # the nonce of a pending job that must be replaced
    shunned: Mapping[str, tuple[float, str]] = field(default_factory=dict)  # node: (since, why)


@dataclass(frozen=True, slots=True)
class Neighbour:
    """A pod of ours that may be running on a node, whether or not its object still exists."""

    pod: Pod
    stops_by: float | None = None  # set once it has been told to stop


@dataclass(frozen=True, slots=True, kw_only=True)
class Observed:
    policy: Policy
    pods: Sequence[Pod]
    jobs: Sequence[Job]
    memory: Memory
    floor: Floor | None  # None until Slurm has been read
    neighbours: Callable[[str], Sequence[Neighbour]]  # by Kubernetes node
    gone_by: Callable[[str], float | None]  # by UID: when a deleted pod has surely stopped
    slurm_trouble: str | None = None
    searched_at: float = 0
