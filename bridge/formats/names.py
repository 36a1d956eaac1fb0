"""Names that stand on pods and nodes. Those under slinky.slurm.net match SchedMD's slurm-bridge."""

TAINT = "slinky.slurm.net/managed-node"
TAINT_OWNER_ANNOTATION = "slurm-bridge/tainted-by"
NODE_NAME_LABEL = "slinky.slurm.net/slurm-nodename"
EXTERNAL_NODE_LABEL = "scheduler.slinky.slurm.net/external-node"
PARTITIONS_ANNOTATION = "scheduler.slinky.slurm.net/external-node-partitions"
TOPOLOGY_ANNOTATION = "topology.slinky.slurm.net/spec"
FEATURES_ANNOTATION = "feature.slinky.slurm.net/spec"
TAINT_CLUSTER_ANNOTATION = "slurm-bridge/tainted-for"
CLAIMANTS_ANNOTATION = "slurm-bridge/claimed-by"
CLUSTER_LABEL = "slurm-bridge/cluster"  # an admin writes it on a node, and we on a pod
GPU_TYPE_LABEL = "slurm-bridge/gpu-type"
STATE_ANNOTATION = "slurm-bridge/state"
REASON_ANNOTATION = "slurm-bridge/reason"
NATIVE_ANNOTATION = "slurm-bridge/native-use"
MAINTENANCE_ANNOTATION = "slurm-bridge/maintenance"
TURN_OFF_ANNOTATION = "slurm-bridge/safe-to-turn-off"
NODE_REPORT = (
    STATE_ANNOTATION, REASON_ANNOTATION, NATIVE_ANNOTATION, MAINTENANCE_ANNOTATION,
    TURN_OFF_ANNOTATION,
)  # fmt: skip

JOB_ANNOTATION_PREFIX = "slurmjob.slinky.slurm.net/"
OWN_PREFIX = "slurm-bridge/"
POOL_ANNOTATION = "slurm-bridge/pool"
CLUSTERS_ANNOTATION = "slurm-bridge/clusters"
CLUSTER_ANNOTATION = CLUSTER_LABEL
JOB_ID_LABEL = "scheduler.slinky.slurm.net/slurm-jobid"
NODE_ANNOTATION = "slinky.slurm.net/slurm-node"
NODE_LIST_ANNOTATION = "slurm-bridge/node-list"
RANK_ANNOTATION = "slurm-bridge/rank"
END_TIME_ANNOTATION = "slurm-bridge/end-time"
SUBMITTED_LABEL = "slurm-bridge/submitted"  # on a Job that `submit` made, and on its pods
ARRAY_TASKS_ANNOTATION = "slurm-bridge/array-tasks"  # on such a Job
DEPENDENCY_ANNOTATION = "slurm-bridge/dependency-record"  # likewise
DEPENDENCY_GATE = "slurm-bridge/dependency"
WAITING_FOR_ANNOTATION = "slurm-bridge/waiting-for"  # on a pod that has that gate
COMPLETION_INDEX_LABEL = "batch.kubernetes.io/job-completion-index"
SCHEDMD_FINALIZER = "scheduler.slinky.slurm.net/finalizer"
SCHEDMD_DOMAIN = "slinky.slurm.net"  # with its subdomains; a scheduling gate there is its bridge's
JOB_CONDITION = "slurm-bridge/Job"
CLUSTERS_CONDITION = "slurm-bridge/Clusters"
RECORD_ANNOTATION = "slurm-bridge/provisional-record"
WRITTEN_ANNOTATIONS = (
    NODE_ANNOTATION, NODE_LIST_ANNOTATION, RANK_ANNOTATION, END_TIME_ANNOTATION, RECORD_ANNOTATION,
)  # fmt: skip

# How other projects declare a gang in a pod's annotations.
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
KUEUE_SIZE = "kueue.x-k8s.io/pod-group-total-count"
KUEUE_FAST = "kueue.x-k8s.io/pod-group-fast-admission"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
LWS_SIZE = "leaderworkerset.sigs.k8s.io/size"
VOLCANO_TASK = "volcano.sh/task-spec"  # also a label
# These would affect their own schedulers. Each draws a warning.
IGNORED_GANG_ANNOTATIONS = (
    "kueue.x-k8s.io/pod-group-min-ready-count",
    "kueue.x-k8s.io/pod-group-pod-index-label",
    "kueue.x-k8s.io/pod-group-serving",
    "kueue.x-k8s.io/pod-index-offset",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology-constraints",
    "kueue.x-k8s.io/podset-slice-size",
    "kueue.x-k8s.io/retriable-in-group",
    "scheduling.volcano.sh/queue-name",
    "sla-waiting-time",
    "volcano.sh/jdb-max-unavailable",
    "volcano.sh/jdb-min-available",
    "volcano.sh/numa-topology-policy",
    "volcano.sh/preemptable",
    "volcano.sh/revocable-zone",
    "volcano.sh/sla-waiting-time",
    "volcano.sh/task-priority",
    "volcano.sh/task-topology-affinity",
    "volcano.sh/task-topology-anti-affinity",
    "volcano.sh/task-topology-task-order",
)
GANG_ANNOTATIONS = frozenset((
    KUEUE_GROUP, KUEUE_SIZE, KUEUE_FAST, VOLCANO_GROUP, VOLCANO_TASK, LWS_SIZE,
    *IGNORED_GANG_ANNOTATIONS,
))  # fmt: skip

# How Kueue asks for a pod set to run in one topology domain, and tells pod sets apart.
KUEUE_REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
KUEUE_PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"
KUEUE_POD_SET_GROUP = "kueue.x-k8s.io/podset-group-name"
KUEUE_ROLE_HASH = "kueue.x-k8s.io/role-hash"
TOPOLOGY_ANNOTATIONS = (
    KUEUE_REQUIRED_TOPOLOGY, KUEUE_PREFERRED_TOPOLOGY, KUEUE_POD_SET_GROUP, KUEUE_ROLE_HASH,
)  # fmt: skip

DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
CLAIM_FINALIZER = "resource.kubernetes.io/delete-protection"
