"""All that a decision about one group may look at: frozen values, taken at one moment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bridge.model.devices import Devices
from bridge.model.job import Job
from bridge.model.limits import Limits
from bridge.model.pod_rules import Counts
from bridge.model.policy import Policy
from bridge.model.pool import NO_PLACE, PoolPlace
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.events import UnreadableRecord
from bridge.model.reservation import Reservation
from bridge.model.resources import Size
from bridge.model.storage import Storage
from bridge.model.topology import NO_DOMAIN_STATE, DomainState
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.allocation import Allocation, Occupant
from bridge.reconcile.groups.group import Group
from bridge.reconcile.groups.retries import Retries


@dataclass(frozen=True, slots=True)
class Usage:
    """What running jobs hold of one node."""

    native: Size = field(default_factory=Size)
    ours: Size = field(default_factory=Size)
    foreign: Size = field(default_factory=Size)  # by our job for other schedulers' pods


@dataclass(frozen=True, slots=True, kw_only=True)
class Forecast:
    """What is needed to choose among the nodes that pass the filters."""

    bound: Counts  # for each of the rules and preferences of the group's first ready pod
    expected: Counts  # likewise, of pods whose jobs have just been requested
    placed: frozenset[str]  # the UIDs of those among them that are expected on a known node
    used: Mapping[str, Size]  # by our jobs, and by those pods; by Slurm's name for the node
    native: Mapping[str, Size]
    siblings: int  # the pods of its controller that wait with no job


@dataclass(frozen=True, slots=True)
class LimitsRead:
    """The latest try to read the limits on one user's jobs."""

    limits: Limits | None  # after an error, those from before it
    at: float
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """Nodes go by their names in Slurm. Times are monotonic, unless their names say otherwise."""

    group: Group  # what is wanted
    allocations: tuple[Allocation, ...]  # what was granted; ended jobs too
    reservations: tuple[Reservation, ...] = ()  # promises to other pods that conflict with ours
    retries: Retries
    policy: Policy
    unix_time: float

    cluster: ClusterSnapshot
    nodes_read_at: float  # when the back end last showed its nodes to be as in `cluster`
    storage: Storage
    devices: Devices
    forecast: Forecast | None = None  # for a request that has rules or preferences to follow
    # For each node that a pod of this group could be bound to now:
    occupants: Mapping[str, Sequence[Occupant]] = field(default_factory=dict)
    # Those of them whose jobs leave no room for a job that must replace a lost one:
    blocking_recovery: Collection[str] = ()
    # For each node that this group avoids, or on which it has lost its job:
    usage: Mapping[str, Usage] = field(default_factory=dict)
    # By a pod's UID, the nodes that Slurm would grant it though Kubernetes has no room there:
    full_nodes: Mapping[str, Mapping[str, Rejection]] = field(default_factory=dict)
    # By a pod's UID, when we saw it take room that Slurm did not grant:
    unallocated_use: Mapping[str, float] = field(default_factory=dict)
    domains: DomainState = NO_DOMAIN_STATE  # for a gang that asks for a topology
    pool: PoolPlace = NO_PLACE  # of a lone pod that waits
    kept_by_pool: frozenset[str] = frozenset()  # the nonces of jobs that must not be released yet
    limits: Mapping[str, LimitsRead] = field(default_factory=dict)  # by user; see WantLimits
    has_old_replicas: bool = False  # it waits, while an earlier ReplicaSet of its Deployment runs

    unreadable: UnreadableRecord | None = None  # why the group must be left alone
    outage: str | None = None  # why the back end cannot be asked
    searched_at: float = 0  # a job from a lost reply that was listed by then has been found
    breaker_open: bool = False  # many jobs have vanished at once
    taking_over: bool = False  # the jobs of SchedMD's slurm-bridge are not all adopted yet
    at_record_limit: bool = False  # `maxJobRecords` allows this group no request now
    can_sign: bool = False  # there is a key to sign a pod's provisional record with
    submit_offered: bool = False  # a place under a submit limit may be free

    @property
    def jobs(self) -> list[Job]:
        return [each.job for each in self.allocations]
