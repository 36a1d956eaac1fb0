"""The objects above a pod, and what they mean for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# Whose annotation applies, where a pod and an object above it set the same one.
Precedence = Literal["owner", "pod"]


@dataclass(frozen=True, slots=True)
class Kind:
    group: str  # of the API; empty for the core group
    name: str

    def __str__(self) -> str:
        return f"{self.name}.{self.group}" if self.group else self.name


POD = Kind("", "Pod")
JOB = Kind("batch", "Job")
CRON_JOB = Kind("batch", "CronJob")
DEPLOYMENT = Kind("apps", "Deployment")
JOB_SET = Kind("jobset.x-k8s.io", "JobSet")
LEADER_WORKER_SET = Kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet")
WORKLOAD = Kind("scheduling.k8s.io", "Workload")
NATIVE_POD_GROUP = Kind("scheduling.k8s.io", "PodGroup")
COMPOSITE_POD_GROUP = Kind("scheduling.k8s.io", "CompositePodGroup")
PLUGINS_POD_GROUP = Kind("scheduling.x-k8s.io", "PodGroup")
VOLCANO_POD_GROUP = Kind("scheduling.volcano.sh", "PodGroup")
KUBEFLOW_JOBS = ("JAXJob", "MPIJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob")


@dataclass(frozen=True, slots=True)
class Ref:
    kind: Kind
    namespace: str
    name: str
    uid: str = ""  # empty for whichever object has the name

    def __str__(self) -> str:
        return f"{self.kind.name} {self.name}"


@dataclass(frozen=True, slots=True)
class WorkloadRef:
    """A pod's spec.workloadRef. Each replica of a pod group is a gang of its own."""

    name: str
    pod_group: str
    replica_key: str = ""


@dataclass(frozen=True, slots=True)
class StartupGroup:
    """The replicated jobs of a JobSet that are created together."""

    name: str
    size: int  # the pods of all of its unfinished Jobs
    job_size: int  # the pods of one new Job of the replicated job in question


@dataclass(frozen=True, slots=True, kw_only=True)
class Parent:
    """A pod's owner, an owner's owner, or a PodGroup. Most kinds have only the first fields."""

    name: str
    namespace: str = ""
    uid: str
    version: int = field(default=0, compare=False)
    annotations: Mapping[str, str] = field(default_factory=dict)
    controller: Ref | None = None
    size: int | None = None  # how many of its pods, or child groups, are to start together
    basic: bool = False  # its scheduling policy is not that of a gang
    composite: Ref | None = None  # the CompositePodGroup that it is a child of
    done: int = 0  # how many fewer that is than at first, since some of a Job's have finished
    leader_first: bool = False  # workers are created only once their leader is ready
    deadline: int | None = None  # seconds
    startup_groups: Mapping[str, StartupGroup] = field(default_factory=dict)  # by replicated job
    pod_groups: Mapping[str, int] = field(default_factory=dict)  # a Workload's, with their sizes
    template_of: Ref | None = None  # the Workload that a PodGroup was made from
    topology_key: str = ""  # the node label in which all of the pods below it must agree
    unsupported: tuple[str, ...] = ()  # hard constraints that we cannot honour, by field name
    ignored: tuple[str, ...] = ()  # other fields that are set, and that we do not honour
    tasks: tuple[tuple[str, int], ...] = ()  # Volcano's minTaskMember
    min_resources: tuple[tuple[str, int], ...] = ()  # in the units of `parse_amount`
    retries_left: int | None = None  # how many more of a Job's pods may fail
    status: Mapping[str, object] = field(default_factory=dict, compare=False)  # a PodGroup's


@dataclass(frozen=True, slots=True)
class Lookup:
    """What is known of the object behind a Ref."""

    parent: Parent | None = None
    absence: str = "has not been read"  # why there is none; it follows the object's name
    due: bool = False  # it should be read now
    unreadable: bool = False  # the absence is due to a fault that may pass
    gone: bool = False  # the API server itself says that there is none


@dataclass(frozen=True, slots=True)
class Level:
    """A CompositePodGroup, or a PodGroup below one."""

    ref: Ref
    least: int  # how many of its child groups, or of its pods, must start together


@dataclass(frozen=True, slots=True, kw_only=True)
class Gang:
    """What one pod declares of the gang that it belongs to."""

    key: str
    name: str  # for people: namespace/name
    size: int | None = None  # None if it cannot be told; then `problem` says why
    problem: str = ""
    invalid: bool = False  # the problem will not pass by itself
    done: int | None = None  # the places, out of `size`, that this pod's Job no longer needs
    finished: Literal["none", "siblings", "all"] = "siblings"  # the finished pods that count too
    pod_group: Ref | None = None  # or the Workload that defines it
    basic: bool = False  # its PodGroup asks for no gang, so another source may
    # If the gang is a CompositePodGroup: from that down to the pod's PodGroup, which has `size`.
    levels: tuple[Level, ...] = ()
    # The highest of the pod's groups that requires one topology domain, and the node label.
    topology: tuple[Ref, str] | None = None
    tasks: tuple[tuple[str, int], ...] = ()  # the least number of pods of each
    min_resources: tuple[tuple[str, int], ...] = ()
    retries_left: int | None = None  # of this pod's Job


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    """What the objects above a pod mean for it."""

    # The annotations of each, after its name. A later one wins over an earlier.
    inherited: tuple[tuple[str, Mapping[str, str]], ...] = ()
    precedence: Precedence = "owner"  # between those and the pod's own
    namespace_pool: str = ""  # the namespace's annotation, which all of those win over
    owner: str = ""  # the UID of the highest controller of this one run
    deadline: int | None = None  # seconds
    gang: Gang | None = None
    warnings: tuple[str, ...] = ()
    owner_error: str = ""  # why the rest cannot be relied on at present
    lost_owner: Ref | None = None  # it was deleted, with its annotations; the pod is next
    unread: tuple[Ref, ...] = ()  # until these have been read, the rest is a guess


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    """How a gang stands, for its PodGroup's status."""

    phase: Literal["waiting", "queued", "bound", "running", "succeeded", "failed"]
    message: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
