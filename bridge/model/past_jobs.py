"""Jobs as a cluster's accounting has them, for the commands."""

from dataclasses import dataclass, field

from bridge.model.outcome import Outcome
from bridge.model.resources import Size


@dataclass(frozen=True, kw_only=True)
class PastJobQuery:
    """Times are Unix times. A job matches if it was there at any time between them."""

    since: int
    until: int
    job_id: int | None = None  # at any time
    name: str | None = None  # a hint: a back end may give other jobs too
    running: bool = False  # to have those that still run too
    seconds: float = 10  # for which one call may take


@dataclass(frozen=True, kw_only=True)
class PastJob:
    """A job that was given nodes; or one component of it, or its time between two shrinks."""

    id: int
    name: str
    record: str  # ours, or any other text
    state: str  # Slurm's word, such as TIMEOUT
    ended: bool  # if not, it runs, or a later PastJob follows
    start: int
    end: int | None
    outcome: Outcome | None = None
    component: int = 0
    size: Size = field(default_factory=Size)  # what it is charged for
    partition: str = ""
    account: str = ""
    qos: str = ""
    user: str = ""
