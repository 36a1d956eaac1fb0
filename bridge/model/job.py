"""A placeholder job: what we ask for, whose it is, and how it stands."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Literal, Self

from bridge.formats.group_keys import FOREIGN, LONE, POOL
from bridge.formats.job_spec import ComponentV1, JobSpec, SharingV1, split_spec
from bridge.formats.job_spec import encode as encode_terms
from bridge.formats.pod_condition import REQUESTED
from bridge.formats.versions import Unreadable
from bridge.model.limits import NO_CHARGE, Charge
from bridge.model.resources import Size

DEFAULT_CLUSTER = ""  # the name of a back end's cluster where the settings give it none
TOP_PRIORITY = 2**32 - 16
_MAX_DETAIL = 200
_MARGIN = 3  # seconds, for us to act and kubelet to notice

# The whole node, shared with jobs of the same MCS label, or shared with any job.
Sharing = Literal["node", "label", "any"]
# The model's values are on the left. Those on the right are stored, and never change.
_STORED_SHARING: dict[Sharing, SharingV1] = {"node": "node", "label": "label", "any": "any"}
_SHARING: dict[object, Sharing] = {stored: ours for ours, stored in _STORED_SHARING.items()}
# What Slurm ranks a job by. Of two jobs that agree in this, the earlier one goes first.
PriorityKey = tuple[str | int | None, ...]
# The pod waits for its job; it is cleared to bind; we cancel the job on purpose.
Stage = Literal["queued", "granted", "returned"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What a group asks of Slurm. Sizes are for each node, or if `packed` for each member."""

    name: str
    partition: str  # may be a comma list
    cpus: int
    memory_mib: int
    gpus: int = 0  # how many `gres` holds
    gres: str | None = None
    sharing: Sharing = "any"
    mcs_label: str | None = None
    min_nodes: int = 1
    max_nodes: int = 1
    time_limit: int | None = None  # minutes; 0 is no limit, and None the cluster's default
    account: str | None = None
    constraints: str | None = None
    group: str | None = None
    licenses: str | None = None
    priority: int | None = None
    qos: str | None = None
    reservation: str | None = None
    user: str | None = None
    wckey: str | None = None
    excluded: tuple[str, ...] = ()
    required: tuple[str, ...] = ()  # its one node; if `packed`, the node of each member
    annotation_hash: str | None = None  # a digest of the annotations, by which a late edit is told
    recovers: str | None = None  # the nonce of a lost job, whose pods run on
    members: int = 1
    packed: bool = False  # Slurm chooses how many nodes, and how many members go on each
    # The labels of the topology domains that `excluded` confines it to. This is only a record.
    domains: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    one_of: tuple[str, ...] = ()  # node features, of which all of its nodes must share one
    prefer: tuple[str, ...] = ()  # likewise, if that does not delay it
    subrequests: tuple[str, ...] = ()  # a record of what was chosen under `firstAvailable`
    spare: bool = False  # it holds room for later members too
    others: tuple["Request", ...] = ()  # the further components of a heterogeneous job

    @property
    def components(self) -> tuple["Request", ...]:
        return (replace(self, others=()), *self.others) if self.others else (self,)

    @property
    def size(self) -> Size:
        return Size(self.cpus, self.memory_mib, self.gpus)

    @property
    def priority_key(self) -> PriorityKey:
        return (self.partition, self.user, self.account, self.qos, self.priority)

    @property
    def spec(self) -> JobSpec:
        """A compact form, stored with the job so that a later change can be told."""
        return encode_terms(_stored(self), *map(_stored, self.others))


def _stored(request: Request) -> ComponentV1:
    return {
        "name": request.name,
        "partition": request.partition,
        "cpus": request.cpus,
        "memory_mib": request.memory_mib,
        "gpus": request.gpus,
        "gres": request.gres,
        "sharing": _STORED_SHARING[request.sharing],
        "mcs_label": request.mcs_label,
        "min_nodes": request.min_nodes,
        "max_nodes": request.max_nodes,
        "time_limit": request.time_limit,
        "account": request.account,
        "constraints": request.constraints,
        "group": request.group,
        "licenses": request.licenses,
        "priority": request.priority,
        "qos": request.qos,
        "reservation": request.reservation,
        "user": request.user,
        "wckey": request.wckey,
        "excluded": request.excluded,
        "required": request.required,
        "edition": request.annotation_hash,
        "rescues": request.recovers,
        "members": request.members,
        "packed": request.packed,
        "domains": request.domains,
        "one_of": request.one_of,
        "prefer": request.prefer,
        "subrequests": request.subrequests,
        "spare": request.spare,
    }


@dataclass(frozen=True, slots=True)
class Component:
    """What one component of a job was asked for."""

    size: Size
    members: int
    packed: bool
    nodes: int

    @property
    def total(self) -> Size:
        return self.size * (self.members if self.packed else self.nodes)

    @classmethod
    def of(cls, spec: JobSpec) -> Self:
        return cls(
            Size(*(int(spec.get(name, 0)) for name in ("cpus", "memory_mib", "gpus"))),
            members=int(spec.get("members", 1)),
            packed=bool(spec.get("packed")),
            nodes=int(spec.get("min_nodes", 1)),
        )


@dataclass(frozen=True, slots=True)
class Member:
    """A pod, as much of it as must be known after it has gone."""

    namespace: str
    name: str
    uid: str
    grace: int


@dataclass(frozen=True, slots=True)
class JobMeta:
    """Which pods a job is for. The nonce names one request, where an id may be reused."""

    group: str
    nonce: str
    members: tuple[Member, ...]  # those that it was requested for; of a large gang, the first
    spec: JobSpec
    owner: str = ""  # the UID of a gang's highest controller, which may replace its members
    no_kill: bool = False  # it runs on without a node that goes down. The back end sets this
    # What the site had put before and after the record, when it was read.
    site_text: tuple[str, str] = field(default=("", ""), compare=False)

    @property
    def is_pool(self) -> bool:
        """Its pods come and go. Its one member has no UID, and gives only a namespace and grace."""
        return self.group.startswith(POOL)

    @property
    def components(self) -> list[Component]:
        return [Component.of(spec) for spec in split_spec(self.spec)]

    @property
    def slots(self) -> int:
        return sum(int(spec.get("members", 1)) for spec in split_spec(self.spec))

    @property
    def has_spare_room(self) -> bool:
        """Later members may use what its slots leave."""
        return bool(self.spec.get("spare"))

    @property
    def partition(self) -> str:
        return str(self.spec.get("partition", ""))

    @property
    def annotation_hash(self) -> str | int | None:
        return self.spec.get("edition")

    @property
    def recovers(self) -> str | int | None:
        """The nonce of the lost job that this one replaces."""
        return self.spec.get("rescues")

    @property
    def partitions(self) -> frozenset[str]:
        """Those that any component may run in."""
        lists = (str(spec.get("partition", "")) for spec in split_spec(self.spec))
        return frozenset(name for names in lists for name in names.split(","))

    @property
    def demand(self) -> Size:
        """All that it asks for, of nodes that other jobs of ours may share."""
        shares = self.sharing != "node" and not self.group.startswith(FOREIGN)
        return Size.total(each.total for each in self.components) if shares else Size()

    @property
    def priority_key(self) -> PriorityKey:
        return tuple(map(self.spec.get, ("partition", "user", "account", "qos", "priority")))

    @property
    def sharing(self) -> Sharing:
        return _SHARING.get(self.spec.get("sharing"), "any")


class Phase(Enum):
    PENDING = auto()
    STARTING = auto()  # has nodes that are not ready yet
    RUNNING = auto()
    SUSPENDED = auto()  # or some of its components have ended: it must stop, and be released
    ENDED = auto()


@dataclass(frozen=True, slots=True)
class ResourceIds:
    """Which of a node's cores and devices Slurm chose for a job, by index."""

    cores: frozenset[int] = frozenset()
    devices: frozenset[tuple[str, int]] = frozenset()  # each after the name of its GRES

    def __or__(self, other: "ResourceIds") -> "ResourceIds":
        return ResourceIds(self.cores | other.cores, self.devices | other.devices)


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """It is identified by its cluster, its id and its nonce, since an id can be reused."""

    cluster: str = DEFAULT_CLUSTER
    backend: str = ""  # its kind, unless that is Slurm; only for messages
    id: int
    meta: JobMeta
    phase: Phase
    state: str  # Slurm's own word, such as TIMEOUT
    sluid: str = ""
    reason: str = ""  # Slurm's code, such as Resources
    detail: str = ""  # what Slurm adds to the code
    note: str = ""  # why it ended, where the cluster says more than `state` does
    partition: str = ""
    shares: Mapping[str, Size] = field(default_factory=dict)  # by node, in Slurm's order
    # Of a heterogeneous job: each component's shares, by its own id.
    components: Mapping[int, Mapping[str, Size]] = field(default_factory=dict)
    resource_ids: Mapping[str, ResourceIds] = field(default_factory=dict)  # by node
    expected_start: int | None = None  # Unix time
    start_time: int | None = None  # Unix time
    preemptible: bool = False
    preempted: bool = False  # it runs out its GraceTime
    requeued: bool = False  # at any time in its life
    resized: bool = False  # it has released or lost a node
    removable: frozenset[str] = frozenset()  # the nodes that it could run on without
    end_time: int | None = None  # Unix time; set once it runs, if it has a limit
    time_limit: int | None = None  # minutes; 0 is no limit, and None is not settled yet
    charge: Charge = NO_CHARGE
    read_at: float = field(default=float("-inf"), compare=False)  # monotonic; of a direct read

    @property
    def live(self) -> bool:
        return self.phase is not Phase.ENDED

    @property
    def waits_for_nodes(self) -> bool:
        """It is pending, and no hold or limit keeps it back."""
        return self.phase is Phase.PENDING and self.reason in ("", "Resources", "Priority")

    @property
    def has_requested_time(self) -> bool:
        asked = self.meta.spec.get("time_limit")
        return asked is not None and asked == self.time_limit and not self.meta.recovers

    @property
    def stop_at(self) -> float:
        """The Unix time at which its pods must begin to stop, to be gone when it ends."""
        if self.preempted or self.end_time is None:
            return 0 if self.preempted else float("inf")
        grace = max((member.grace for member in self.meta.members), default=0)
        return self.end_time - min(grace + _MARGIN, (self.end_time - (self.start_time or 0)) / 2)


@dataclass(frozen=True, slots=True)
class UnreadableJob:
    """A job that may be ours, but whose record this release cannot read."""

    id: int
    group: str | None  # None if not even that can be read
    why: Unreadable
    live: bool
    shares: Mapping[str, Size]


@dataclass(frozen=True, slots=True)
class Slot:
    """A pod's place in the allocation of its gang or its pool."""

    node: str  # by Slurm's name
    rank: int
    inherited: bool = False  # from a predecessor, after the gang had started
    end_time: int | None = None  # Unix time; of a pod in a pool that has its own time limit
    minutes: int | None = None  # that limit


@dataclass(frozen=True, slots=True)
class QueueStatus:
    """What Slurm says of a pending job, for those who can read the pod but not the job."""

    partition: str
    reason: str = ""  # Slurm's code, such as Resources
    detail: str = ""  # the code with what Slurm adds to it
    expected_start: int | None = None  # Unix time, in whole minutes
    limit: str = ""  # a clause on the limit that is in its way
    never: bool = False  # it is over that limit by itself
    advice: str = ""

    @classmethod
    def of(cls, job: Job) -> Self:
        start = job.expected_start and job.expected_start - job.expected_start % 60
        detail = job.detail[:_MAX_DETAIL] if job.reason else ""
        return cls(job.partition, job.reason, detail, start or None)


@dataclass(frozen=True, slots=True)
class JobRef:
    """What a pod remembers of its job, since Slurm forgets."""

    job_id: int
    nonce: str
    sluid: str = ""
    end_time: int | None = None
    stage: Stage = "queued"
    gang: str = ""  # the job's group, unless that is the pod alone
    slot: Slot | None = None  # in a gang's or a pool's job, once granted
    queue: QueueStatus | None = None  # set while the job's place in the queue is all it waits for
    cluster: str = DEFAULT_CLUSTER
    pool_size: Size | None = None  # of a pool's job, for those who can read only the pod
    backend: str = ""
    charge: Charge | None = None
    time_limit: int | None = None  # the job's
    time_limit_source: str = ""  # REQUESTED, a phrase, or empty if it is not known
    timelimit_seen: int | None = None  # the last edit of the annotation that was dealt with

    @classmethod
    def of(cls, job: Job, stage: Stage, slot: Slot | None = None) -> Self:
        gang = "" if job.meta.group.startswith(LONE) else job.meta.group
        slot = slot if gang else None
        size = replace(Size.total(job.shares.values()), gpus=0) if job.meta.is_pool else None
        return cls(
            job.id, job.meta.nonce, job.sluid, job.end_time, stage, gang, slot,
            cluster=job.cluster, pool_size=size, backend=job.backend,
            charge=job.charge if job.charge.user else None, time_limit=job.time_limit,
            time_limit_source=REQUESTED if job.has_requested_time else "",
        )  # fmt: skip

    @property
    def ends_at(self) -> int | None:
        """The Unix time at which the pod's time is up."""
        own = self.slot.end_time if self.slot else None
        return min(filter(None, (self.end_time, own)), default=None)

    def refers_to(self, job: Job) -> bool:
        return (self.cluster, self.job_id, self.nonce) == (job.cluster, job.id, job.meta.nonce)
