"""The variables of a pod that `submit` makes, and the launcher of a Flux job's pods."""

from collections.abc import Mapping
from typing import Any

from bridge.batch.plan import Plan
from bridge.formats import names
from bridge.model.gres import count_of

MOUNT = "/slurm-bridge"

# A container's first process ignores SIGTERM unless it traps it, and Slurm signals every process.
FLUX_LAUNCHER = f"""\
index=${{JOB_COMPLETION_INDEX:-0}}
if [ -e {MOUNT}/array ]; then
    while read -r task && [ "$index" -gt 0 ]; do index=$((index - 1)); done < {MOUNT}/array
    export SLURM_ARRAY_TASK_ID="$task"
fi
export SLURM_NODEID="$index" SLURM_PROCID="$((index * SLURM_NTASKS_PER_NODE))"
export SLURM_LOCALID=0 SLURM_SUBMIT_DIR="$PWD"
if [ -n "$SLURM_BRIDGE_CHDIR" ] && ! cd "./$SLURM_BRIDGE_CHDIR" 2> /dev/null; then
    echo "slurm-bridge: couldn't chdir to $PWD/$SLURM_BRIDGE_CHDIR: going to /tmp instead" >&2
    cd /tmp
fi
unset SLURM_BRIDGE_CHDIR
read -r first < {MOUNT}/script
for program in ${{first#??}}; do
    [ -x "$program" ] || echo "slurm-bridge: the image has no $program, which the script names" >&2
    break
done
trap 'trap "" TERM; kill -TERM 0' TERM
{MOUNT}/script "$@" &
while wait $!; status=$?; kill -0 $! 2> /dev/null; do :; done
exit $status
"""
_DOWNWARD_API = {
    f"metadata.labels['{names.JOB_ID_LABEL}']": ("SLURM_JOB_ID", "SLURM_JOBID"),
    f"metadata.annotations['{names.NODE_LIST_ANNOTATION}']": (
        "SLURM_JOB_NODELIST",
        "SLURM_NODELIST",
    ),
    f"metadata.annotations['{names.NODE_ANNOTATION}']": ("SLURMD_NODENAME",),
}
_FOR_SBATCH = {
    f"metadata.annotations['{names.CLUSTER_ANNOTATION}']": ("SLURM_CLUSTER_NAME",),
    f"metadata.annotations['{names.END_TIME_ANNOTATION}']": ("SLURM_JOB_END_TIME",),
    "status.podIP": ("SRUN_POD_IP",),
}
# For a container that has no limit, kubelet gives all that its node can allocate.
_ALL_CPUS = {
    "name": "SLURM_CPUS_ON_NODE",
    "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}},
}


def escape(text: str) -> str:
    """Escapes `$`, since kubelet expands `$(NAME)` and `$$` in arguments and variables."""
    return text.replace("$", "$$")


def variables(plan: Plan, name: str, sbatch: Mapping[str, object]) -> list[dict[str, Any]]:
    """The container's `env`. `name` is the Job's name, and `sbatch` is empty for a Flux job."""
    partition = plan.annotations.get("partition", "")
    known: dict[str, object] = {
        "SLURM_JOB_NAME": plan.annotations["job-name"],
        "SLURM_JOB_PARTITION": None if "," in partition else partition or None,
        "SLURM_JOB_ACCOUNT": plan.annotations.get("account"),
        "SLURM_JOB_QOS": plan.annotations.get("qos"),
        "SLURM_JOB_NUM_NODES": plan.nodes,
        "SLURM_NNODES": plan.nodes,
        "SLURM_NTASKS": plan.tasks,
        "SLURM_NPROCS": plan.tasks,
        "SLURM_NTASKS_PER_NODE": plan.tasks_per_node,
        "SLURM_CPUS_PER_TASK": plan.cpus_per_task,
        "SLURM_CPUS_ON_NODE": None if plan.is_exclusive else plan.cpus,
        "SLURM_MEM_PER_NODE": plan.memory_mib,
        "SLURM_GPUS_ON_NODE": count_of(plan.gres, "gpu") or None,
    }
    if plan.nodes > 1:
        known |= {"MASTER_ADDR": f"{name}-0.{name}", "MASTER_PORT": 29500}
    if not sbatch and plan.directory and not plan.directory.startswith("/"):
        known["SLURM_BRIDGE_CHDIR"] = plan.directory
    if plan.array:
        known |= {
            "SLURM_ARRAY_JOB_ID": name,
            "SLURM_ARRAY_TASK_COUNT": len(plan.array.tasks),
            "SLURM_ARRAY_TASK_MIN": plan.array.tasks[0],
            "SLURM_ARRAY_TASK_MAX": plan.array.tasks[-1],
        }
    stated = (pair for pair in {**known, **sbatch, **plan.variables}.items() if pair[1] is not None)
    return [
        *({"name": key, "value": escape(str(value))} for key, value in stated),
        *([_ALL_CPUS] if plan.is_exclusive else []),
        *(
            {"name": key, "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for path, keys in (_DOWNWARD_API | (_FOR_SBATCH if sbatch else {})).items()
            for key in keys
        ),
    ]
