"""What the commands print with `-o json`. A key may be added, but never removed or renamed.

A required key is always present, with null where there is no value. Times are in RFC 3339.
"""

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict


class Items(TypedDict):
    """What `explain`, `doctor`, `cancel` and `submit` print."""

    items: Sequence[Mapping[str, object]]


class QueueCluster(TypedDict):
    """How a pod or a gang stands in one cluster."""

    cluster: str | None
    jobId: int | None
    fluxJobId: NotRequired[str]
    state: str
    reason: str | None
    message: str | None
    expectedStart: str | None
    slurmState: str | None
    partition: str | None
    account: str | None
    qos: str | None
    user: str | None


class QueueResult(TypedDict):
    reason: str
    exitCode: int | None
    failedPod: str | None  # of a gang


class QueueItem(TypedDict):
    namespace: str
    name: str
    pods: Sequence[str]
    size: int
    jobId: int | None
    fluxJobId: NotRequired[str]
    state: str
    reason: str | None
    message: str | None
    expectedStart: str | None
    endTime: str | None
    nodes: Sequence[str]
    slurmState: str | None
    partition: str | None
    account: str | None
    qos: str | None
    user: str | None
    pool: str | None
    cluster: str | None
    clusters: Sequence[QueueCluster]
    result: QueueResult | None  # once its pods have stopped
    deleted: bool


class PoolAmount(TypedDict):
    used: int
    booked: int | None  # None for all of the node's


class PoolJob(TypedDict):
    namespace: str
    pool: str
    jobId: int
    fluxJobId: NotRequired[str]
    state: str
    reason: str | None
    node: str | None
    endTime: str | None
    pods: int
    millicores: PoolAmount
    memoryBytes: PoolAmount
    cluster: str | None


class NativeJob(TypedDict):
    jobId: int
    fluxJobId: NotRequired[str]
    cluster: str | None
    native: bool  # among `holders`, false for a job of pods
    name: str
    user: str
    account: str | None
    partition: str
    state: str
    reason: str | None
    nodes: str | None  # a list of hosts, such as n[1-4]
    cpus: int
    gpus: int
    submitTime: str | None
    startTime: str | None
    endTime: str | None
    exitCode: int | None
    signal: int | None
    tasks: Mapping[str, int] | None  # of an array, by state


class QueueOutput(TypedDict):
    items: Sequence[QueueItem]
    poolJobs: NotRequired[Sequence[PoolJob]]  # so that an empty queue is still {"items": []}
    nativeJobs: NotRequired[Sequence[NativeJob]]  # with --native


class ExplainValue(TypedDict):
    name: str
    value: str
    origin: str


class ExplainPartition(TypedDict):
    partition: str
    requested: bool
    fits: str
    why: str
    shortOf: Sequence[str]
    cluster: str | None


class ExplainCluster(TypedDict):
    cluster: str | None
    problem: str | None
    error: str | None  # why it could not be asked
    request: Sequence[ExplainValue]
    partitions: Sequence[ExplainPartition]


class ExplainItem(TypedDict):
    name: str
    status: QueueItem | None
    problem: str | None
    request: Sequence[ExplainValue]
    partitions: Sequence[ExplainPartition]
    notes: Sequence[str]
    pool: str | None
    poolJobs: Sequence[PoolJob]
    cluster: str | None
    clusters: Sequence[ExplainCluster]
    holders: Sequence[NativeJob]


class NodesAmount(TypedDict):
    free: int | None
    total: int


class NodesNode(TypedDict):
    name: str
    kubernetesName: str | None
    slurm: str | None
    kubernetes: str | None
    reason: str | None
    partitions: Sequence[str]
    cpus: NodesAmount
    memoryMib: NodesAmount
    gpus: Mapping[str, NodesAmount]
    cluster: str | None

    safeToTurnOff: str | None  # yes, or no with the reasons
    maintenance: str | None


class NodesPartition(TypedDict):
    name: str
    state: str
    openToPods: bool
    nodes: int
    usableNodes: int
    cpus: NodesAmount
    gpus: Mapping[str, NodesAmount]
    cluster: str | None


class NodesGpus(TypedDict):
    type: str
    cluster: str | None
    partition: str
    openToPods: bool
    free: int | None
    total: int
    mostOnANode: int


class NodesCluster(TypedDict):
    name: str
    error: str | None  # why it could not be asked


class NodesOutput(TypedDict):
    nodes: Sequence[NodesNode]
    partitions: Sequence[NodesPartition]
    notes: Sequence[str]
    gpus: Sequence[NodesGpus]
    clusters: Sequence[NodesCluster]


class DoctorItem(TypedDict):
    check: str
    status: str
    text: str
    mend: str | None  # how to fix it
    cluster: str | None


class CancelItem(TypedDict):
    kind: str
    namespace: str
    name: str
    uid: str
    replacedBy: str | None


class SubmitItem(TypedDict):
    kind: str
    namespace: str | None
    name: str


class UsageItem(TypedDict):
    """Of the first four, those that the usage is not grouped by are null."""

    namespace: str | None
    account: str | None
    user: str | None
    cluster: str | None
    jobs: int
    cpuHours: float
    gpuHours: float
    memoryGibHours: float


class UsageOutput(TypedDict):
    since: str
    until: str
    items: Sequence[UsageItem]


class LogsLine(TypedDict):
    pod: str | None  # these two are null for a native job
    container: str | None
    line: str
