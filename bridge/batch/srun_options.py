"""The options of a pod's srun. `submit` checks a script by the same tables that srun reads."""

from fnmatch import fnmatchcase

from bridge.batch import options

HONOURED = options.table("""
    chdir= cpus-per-task= distribution= error= exact exclude= exclusive? export= gpu-bind= gpus=
    gpus-per-node= gpus-per-task= gres= input= job-name= jobid= kill-on-bad-exit? label mpi=
    nodelist= nodes= ntasks= ntasks-per-node= open-mode= output= overcommit overlap quiet relative=
    external-launcher tasks-per-node= time= unbuffered wait= whole
""")
# Slurm too passes over these in a step, or they change only what srun itself says.
WITHOUT_EFFECT = options.table("""
    account= comment= disable-status mail-type= mail-user= oversubscribe partition= qos=
    quit-on-interrupt reservation= slurmd-debug= verbose wckey=
""")
# The tasks do the same work without these, which bind them or divide the job's memory.
IGNORED = options.table("""
    accel-bind= acctg-freq= cores-per-socket= cpu-bind= cpu_bind= cpu-freq= gpu-freq= gres-flags=
    hint= mem= mem-bind= mem-per-cpu= mem-per-gpu= ntasks-per-core= ntasks-per-socket= profile=
    sockets-per-node= threads-per-core=
""")
_KNOWN = HONOURED | WITHOUT_EFFECT | IGNORED
_ONLY_SRUN = options.table("""
    async bcast? bcast-exclude= compress? epilog= het-group= ignore-signals= immediate? multi-prog
    no-allocate preserve-env prolog= pty? send-libs? task-epilog= task-prolog= threads=
    wait-for-children x11?
""")
_ONLY_SBATCH = ("array", "batch", "export-file", "get-user-env", "wait-all-nodes", "wrap")
REFUSED = {
    name: arity
    for name, arity in (options.ARITY | _ONLY_SRUN).items()
    if name not in _KNOWN and name not in _ONLY_SBATCH
}
ARITY = _KNOWN | REFUSED
SHORT = {letter: name for letter, name in options.SHORT.items() if name in ARITY} | {
    "E": "preserve-env", "I": "immediate", "K": "kill-on-bad-exit", "l": "label", "r": "relative",
    "T": "threads", "u": "unbuffered", "X": "disable-status", "Z": "no-allocate",
}  # fmt: skip
# Of these options, only the values that match one of the shell patterns are honoured.
VALUES = {
    "distribution": ("block", "block:*", "cyclic", "cyclic:*", "[*]", "[*]:*"),
    "gpu-bind": ("none", "verbose,none"),
    "gres": ("none", "gpu", "gpu:*"),
    "input": ("[!0-9]*", "*[!0-9]*"),
    "mpi": ("none",),
}
# The variables that stand for an option. Of two for one option, the later wins.
VARIABLES = {
    "SLURM_JOB_NUM_NODES": "nodes", "SLURM_NPROCS": "ntasks", "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node", "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_CPUS_PER_TASK": "cpus-per-task", "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_GPU_BIND": "gpu-bind", "SLURM_DISTRIBUTION": "distribution", "SLURM_EXACT": "exact",
    "SLURM_EXPORT_ENV": "export", "SRUN_EXPORT_ENV": "export", "SLURM_LABELIO": "label",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit", "SLURM_MPI_TYPE": "mpi", "SLURM_WAIT": "wait",
    "SLURM_OVERCOMMIT": "overcommit", "SLURM_OVERLAP": "overlap",
    "SLURM_UNBUFFEREDIO": "unbuffered",
}  # fmt: skip
ALTERNATIVES = {
    "mpi": "a pod has no PMI, so start the ranks with the image's mpirun",
    "multi-prog": "choose the program by $SLURM_PROCID in a script",
    "pty": "use `kubectl exec -it`",
    "container": "use --image",
}


def allows(name: str, value: str) -> bool:
    return any(fnmatchcase(value, pattern) for pattern in VALUES.get(name, ("*",)))
