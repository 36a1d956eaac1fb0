"""Names that stand on pods and nodes. Those under slinky.slurm.net match SchedMD's slurm-bridge."""

TAINT = "slinky.slurm.net/managed-node"
TAINT_OWNER_ANNOTATION = "slurm-bridge/tainted-by"
NODE_NAME_LABEL = "slinky.slurm.net/slurm-nodename"

JOB_ANNOTATION_PREFIX = "slurmjob.slinky.slurm.net/"
JOB_ID_LABEL = "scheduler.slinky.slurm.net/slurm-jobid"
NODE_ANNOTATION = "slinky.slurm.net/slurm-node"
END_TIME_ANNOTATION = "slurm-bridge/end-time"
JOB_CONDITION = "slurm-bridge/Job"

GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")
