"""The variables that sbatch sets, or leaves unset, by what the directives say."""

from itertools import groupby, pairwise

from bridge.batch import option_values, srun_options
from bridge.batch.directive_reader import DirectiveReader
from bridge.batch.plan import Plan
from bridge.model.gres import count_of

_AS_WRITTEN = {
    "cpus-per-gpu": "SLURM_CPUS_PER_GPU", "distribution": "SLURM_DISTRIBUTION",
    "gpu-bind": "SLURM_GPU_BIND", "gpus": "SLURM_GPUS", "gpus-per-node": "SLURM_GPUS_PER_NODE",
    "gpus-per-task": "SLURM_GPUS_PER_TASK", "ntasks-per-node": "SLURM_NTASKS_PER_NODE",
    "reservation": "SLURM_JOB_RESERVATION",
}  # fmt: skip
_CONSTANT = {
    "ENVIRONMENT": "BATCH", "SLURM_GTIDS": 0, "SLURM_LOCALID": 0, "SLURM_NODEID": 0,
    "SLURM_PRIO_PROCESS": 0, "SLURM_PROCID": 0, "SLURM_TOPOLOGY_ADDR_PATTERN": "node",
}  # fmt: skip
# These tell the launchers of MPI libraries to start their daemons in a step that holds nothing.
_FOR_MPI = {
    **dict.fromkeys(("HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"), "slurm"),
    "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": "--external-launcher",
    "OMPI_MCA_plm_slurm_args": "--external-launcher",
    "PRTE_MCA_plm_slurm_args": "--external-launcher",
}


def _repeats(counts: tuple[int, ...]) -> str:
    runs = ((count, len([*same])) for count, same in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def _as_written(reader: DirectiveReader, option: str) -> str | None:
    """srun reads some of these, and would refuse a value that it cannot honour."""
    value = reader.get(option, str)
    return value if value and srun_options.allows(option, value) else None


def sbatch_variables(reader: DirectiveReader, plan: Plan) -> dict[str, object]:
    """A value of None stands for a variable that is to be unset."""
    counts_tasks = plan.tasks != plan.nodes or {"ntasks", "ntasks-per-node"} & reader.given.keys()
    found: dict[str, object] = {
        **_CONSTANT,
        **_FOR_MPI,
        **{name: _as_written(reader, option) for option, name in _AS_WRITTEN.items()},
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), plan.tasks if counts_tasks else None),
        # Otherwise it is what each node has room for, which the launcher works out.
        "SLURM_TASKS_PER_NODE": _repeats(plan.task_counts) if counts_tasks else None,
        "SLURM_TRES_PER_TASK": plan.cpus_per_task and f"cpu={plan.cpus_per_task}",
        "SLURM_JOB_GPUS": ",".join(map(str, range(min(count_of(plan.gres, "gpu"), 1024)))) or None,
    }
    for unit in ("cpu", "gpu"):
        if (amount := reader.get(f"mem-per-{unit}", option_values.mebibytes)) is not None:
            found |= {f"SLURM_MEM_PER_{unit.upper()}": amount, "SLURM_MEM_PER_NODE": None}
    if plan.array:
        gaps = {later - earlier for earlier, later in pairwise(plan.array.tasks)}
        found["SLURM_ARRAY_TASK_STEP"] = gaps.pop() if len(gaps) == 1 else 1
    return found
