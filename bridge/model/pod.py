"""As much of a pod as scheduling needs."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from bridge.formats.group_keys import POOL
from bridge.formats.versions import Unreadable
from bridge.model.devices import ClaimSpec, DeviceUse
from bridge.model.job import Job, JobRef, Member, Slot, Stage
from bridge.model.node import Taint
from bridge.model.outcome import Failure
from bridge.model.pod_rules import Counts, PodTerm, Preferences, SpreadConstraint
from bridge.model.reasons.base import ClaimProblem, Outlook, Rejection, WaitReason
from bridge.model.resources import Amounts, Footprint, Gres, Size
from bridge.model.selector import NodeSelector, compares
from bridge.model.storage import VolumeRequest
from bridge.model.text import MAX_MESSAGE, shortened
from bridge.model.wording import worded
from bridge.model.workload import Ref, Workload, WorkloadRef

_UNOWNED = Workload()
_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):  # from Kubernetes 1.35
            canonical = all(map(_CANONICAL_INTEGER.fullmatch, (taint.value, self.value)))
            return canonical and compares(taint.value, self.operator, self.value)
        equal = self.operator in ("", "Equal") and self.value == taint.value
        return equal or self.operator == "Exists"


@dataclass(frozen=True, slots=True)
class HostPort:
    port: int
    protocol: str = "TCP"
    address: str = ""  # empty for all addresses

    def clashes(self, other: "HostPort") -> bool:
        overlap = not self.address or not other.address or self.address == other.address
        return overlap and (self.port, self.protocol) == (other.port, other.protocol)


@dataclass(frozen=True, slots=True, kw_only=True)
class Needs:
    """What a pod needs of its node. Pods with equal needs may use the same nodes."""

    requests: tuple[tuple[str, int], ...] = ()
    node_selector: tuple[tuple[str, str], ...] = ()
    affinity: NodeSelector | None = None
    volumes: frozenset[NodeSelector] = frozenset()
    volume_requests: tuple[VolumeRequest, ...] = ()
    shared_volume_requests: tuple[
        VolumeRequest, ...
    ] = ()  # of claims that several members of a gang name
    device_claims: tuple[ClaimSpec, ...] = ()  # empty if any devices of their classes will do
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    pod_affinity: frozenset[PodTerm] = frozenset()
    spread: tuple[SpreadConstraint, ...] = ()  # those with DoNotSchedule
    anti_affinity: frozenset[PodTerm] = frozenset()
    matched_terms: frozenset[PodTerm] = frozenset()  # those in its own gang that match it
    conflicts: frozenset[tuple[str, Rejection]] = frozenset()  # nodes that other pods rule out
    pods: int = 1
    anti_affine: bool = False  # anti-affinity keeps some of these pods apart

    @classmethod
    def together(cls, counts: Iterable[tuple["Needs", int]]) -> Self:
        """The room that so many pods of each kind take on one node."""
        requests: dict[str, int] = {}
        ports: list[HostPort] = []
        volume_requests: list[VolumeRequest] = []
        shared: Counter[VolumeRequest] = Counter()
        pods, anti_affine = 0, False
        anti_affinity, matched_terms = set[PodTerm](), set[PodTerm]()
        for needs, count in (pair for pair in counts if pair[1]):
            anti_affine |= bool(
                needs.anti_affinity & matched_terms or needs.matched_terms & anti_affinity
            )
            anti_affine |= count > 1 and needs.one_per_node
            volume_requests += needs.volume_requests * count
            if needs.shared_volume_requests:
                shared |= Counter(needs.shared_volume_requests)
            anti_affinity |= needs.anti_affinity
            matched_terms |= needs.matched_terms
            for name, amount in needs.requests:
                requests[name] = requests.get(name, 0) + amount * count
            ports += needs.host_ports * min(count, 2)  # two are enough to show a clash
            pods += count
        amounts = tuple(sorted(pair for pair in requests.items() if pair[1] > 0))
        every = (*volume_requests, *shared.elements())
        return cls(
            requests=amounts,
            host_ports=(*ports,),
            volume_requests=every,
            pods=pods,
            anti_affine=anti_affine,
        )

    @classmethod
    def most(cls, several: Iterable["Needs"]) -> Self:
        """Room that is enough for any one of these."""
        requests: Counter[str] = Counter()
        ports: Counter[HostPort] = Counter()
        volume_requests: Counter[VolumeRequest] = Counter()
        pods, anti_affine = 0, False
        for needs in several:
            requests |= Counter(dict(needs.requests))
            ports |= Counter(needs.host_ports)
            volume_requests |= Counter(needs.volume_requests)
            pods, anti_affine = max(pods, needs.pods), anti_affine or needs.anti_affine
        amounts = tuple(sorted(requests.items()))
        return cls(
            requests=amounts,
            host_ports=(*ports.elements(),),
            volume_requests=(*volume_requests.elements(),),
            pods=pods,
            anti_affine=anti_affine,
        )

    @property
    def has_pod_rules(self) -> bool:
        return bool(self.pod_affinity or self.anti_affinity or self.spread)

    @property
    def one_per_node(self) -> bool:
        """No two such pods may share a node."""
        return bool(self.anti_affinity & self.matched_terms)

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


@dataclass(frozen=True, slots=True)
class Waiting:
    """Why a pod is not bound: the reason and message of its PodScheduled condition."""

    reason: str
    message: str
    outlook: Outlook = field(default=Outlook.IN_LINE, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", shortened(self.message, MAX_MESSAGE))

    @classmethod
    def of(cls, reason: WaitReason) -> Self:
        return cls(reason.code.value, worded(str(reason)), reason.outlook)


@dataclass(frozen=True, slots=True)
class ClusterStatus:
    """How a pod that has no node stands in one of several clusters."""

    cluster: str
    job_ref: JobRef | None = None
    waiting: Waiting | None = None
    since: float | None = None  # Unix time; from when it has been in line there
    withdrawn: bool = False  # a person has cancelled its job there


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    namespace: str
    name: str
    uid: str
    version: int = field(default=0, compare=False)
    scheduler: str = ""
    created: float = field(default=0, compare=False)  # Unix time, in whole seconds
    priority_class: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # only those that concern us
    controller: Ref | None = None
    pod_group: str | None = None  # from spec.schedulingGroup
    workload_ref: WorkloadRef | None = None
    workload: Workload = _UNOWNED  # filled in by the group index
    gates: tuple[str, ...] = ()
    needs: Needs = Needs()
    preferences: Preferences | None = None
    unsupported: tuple[str, ...] = ()  # hard constraints that we cannot honour, by field name
    size: Size = field(default_factory=Size)  # the larger of requests and limits, as granted
    footprint: Footprint = field(default_factory=Footprint)  # the same, not rounded up
    gres: tuple[Gres, ...] = ()
    amounts: Amounts = field(default_factory=dict, compare=False)  # which `size` and `gres` measure
    volume_claims: tuple[
        tuple[str, bool], ...
    ] = ()  # each name, and whether it is made for the pod
    device_claims: tuple[str | None, ...] = ()  # None for one that is yet to be made
    device_uses: tuple[DeviceUse, ...] = ()
    extended_resources: tuple[DeviceUse, ...] = ()  # any of which a DeviceClass may provide
    has_extended_claim_status: bool = False  # its status shows the claim for `device_uses`
    subrequests: frozenset[str] = frozenset()  # the digests of those that its group has chosen
    # Filled in from its claims:
    claim_problems: tuple[ClaimProblem, ...] = ()
    unbound_claims: tuple[str, ...] = ()  # the names behind `needs.volume_requests`
    provisioning: tuple[str, ...] = ()  # claims whose volumes are on their way
    # Filled in from other pods. Those like it whose jobs are queued, by UID:
    queued_replicas: frozenset[str] = frozenset()
    counts: Counts | None = None  # for the required rules of a gang's member
    long_running: bool = True  # it is not meant to finish
    grace: int = 30
    node: str | None = None
    rank: int | None = None  # as its annotation has it, once it is bound
    scheduled_at: str = field(default="", compare=False)  # RFC 3339; few decisions need it parsed
    running: bool = False
    ready: bool = False  # kept only for a pod that is `long_running`
    stopped: bool = False
    succeeded: bool = False
    exit_code: int | None = None  # once it has stopped: that of the first container that failed
    failure: Failure | None = None  # once it has failed, or has been told to stop
    terminating: bool = False
    deletion_grace: int = 0  # 0 unless a graceful delete is under way
    stop_by: float | None = None  # Unix time; when its grace period ends
    has_schedmd_finalizer: bool = False  # it has the finalizer of SchedMD's slurm-bridge
    job_ref: JobRef | None = None
    lacks_condition: bool = False  # its `job_ref` is yet to be written to its status
    reads_job_label: bool = field(default=False, compare=False)  # set only while it has no node
    unreadable_record: Unreadable | None = None  # it has a job condition that we cannot read
    waiting: Waiting | None = None
    clusters: tuple[ClusterStatus, ...] = field(default=(), compare=False)

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def extended_claim(self) -> str:
        return f"{self.name[:200].rstrip('.-')}-extended-resources-{self.uid[:8]}"

    @property
    def uses_devices(self) -> bool:
        return bool(self.device_claims or self.device_uses or self.has_extended_claim_status)

    @property
    def bound_at(self) -> float | None:
        """Unix time."""
        return datetime.fromisoformat(self.scheduled_at).timestamp() if self.scheduled_at else None

    @property
    def stage(self) -> Stage | None:
        return self.job_ref.stage if self.job_ref else None

    @property
    def slot(self) -> Slot | None:
        return self.job_ref.slot if self.job_ref else None

    @property
    def in_pool(self) -> bool:
        """It names a job of a pool."""
        return self.job_ref is not None and self.job_ref.gang.startswith(POOL)

    def has_on_record(self, job_ref: JobRef | None) -> bool:
        return self.job_ref == job_ref and not self.lacks_condition

    def refers_to(self, job: Job) -> bool:
        return self.job_ref is not None and self.job_ref.refers_to(job)

    @property
    def member(self) -> Member:
        return Member(self.namespace, self.name, self.uid, self.grace)

    @property
    def done(self) -> bool:
        """It runs nothing, and never will again."""
        return self.stopped or (self.terminating and self.node is None)

    @property
    def unbound(self) -> bool:
        """It waits for a node."""
        return self.node is None and not self.done

    @property
    def active(self) -> bool:
        """It has a node, and has not been told to stop."""
        return self.node is not None and not self.stopped and not self.terminating

    @property
    def finished(self) -> bool:
        """It did its work. A pod that is deleted can exit with 0 as well."""
        return self.succeeded and not self.terminating

    @property
    def belongs_to_node(self) -> bool:
        """It is a DaemonSet's pod or a static one, which a drain leaves in place."""
        return self.controller is not None and self.controller.kind.name in ("DaemonSet", "Node")

    def as_foreign(self) -> "Pod":
        """Only the fields that affect other pods' placement, so that other changes cost nothing."""
        needs = Needs(
            requests=self.needs.requests,
            host_ports=self.needs.host_ports,
            anti_affinity=self.needs.anti_affinity,
        )
        return Pod(
            namespace=self.namespace,
            name=self.name,
            uid=self.uid,
            version=self.version,
            labels=self.labels,
            controller=self.controller if self.belongs_to_node else None,
            needs=needs,
            volume_claims=self.volume_claims,
            long_running=self.long_running,
            node=self.node,
            terminating=self.terminating,
        )
