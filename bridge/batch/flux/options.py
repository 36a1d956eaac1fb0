"""The options of `flux batch`, and whether `submit` supports, ignores or refuses each one."""

from bridge.batch.flux.job import Report
from bridge.batch.options import LOGS, table

# After a name: `=` takes a value, and `?` may take one.
SUPPORTED = table("""
    bank= cores-per-slot= cwd= env= env-remove= exclusive gpus-per-slot= job-name= nodes= nslots=
    queue= requires= setattr= setopt= time-limit= urgency= quiet unbuffered
""")
# The job does the same work without these.
IGNORED = table("broker-opts= conf= dump? error= flags= label-io output= rlimit= signal=")
# Without these, the job would run too soon, in the wrong place, or on the wrong input.
REFUSED = table("""
    add-brokers= add-file= begin-time= debug-emulate dependency= dry-run env-file= help? input=
    list-plugins resources-json= resources-shape= wrap
""")
ARITY = SUPPORTED | IGNORED | REFUSED
ALIASES = {"require": "requires", "broker-opt": "broker-opts", "dry": "dry-run"}
SHORT = {
    "B": "bank", "c": "cores-per-slot", "g": "gpus-per-slot", "l": "label-io", "N": "nodes",
    "n": "nslots", "o": "setopt", "q": "queue", "S": "setattr", "t": "time-limit",
    "u": "unbuffered", "x": "exclusive",
}  # fmt: skip
SIZES = ("nodes", "nslots", "cores-per-slot", "gpus-per-slot")
# What sbatch and `flux run` call them, where that is too far off to guess.
OTHER_NAMES = {
    "account": "bank", "chdir": "cwd", "constraint": "requires", "ntasks": "nslots",
    "partition": "queue", "time": "time-limit",
}  # fmt: skip

NO_INSTANCE = "no Flux instance runs in a pod"
_VOLUME = "put the file in the image, or mount it with a --template"
_AS_JOBSPEC = "submit the jobspec that `flux batch --dry-run` writes"
_LATER = "submit the job when it may start"
ALTERNATIVES = {
    "add-file": _VOLUME,
    "begin-time": _LATER,
    "broker-opts": NO_INSTANCE,
    "conf": NO_INSTANCE,
    "dependency": _LATER,
    "dry-run": "pass --dry-run to slurm-bridge submit",
    "dump": NO_INSTANCE,
    "env-file": "write --env=NAME=VALUE for each variable",
    "error": LOGS,
    "input": _VOLUME,
    "output": LOGS,
    "resources-json": _AS_JOBSPEC,
    "resources-shape": _AS_JOBSPEC,
}

# The options of Flux's job shell, which --setopt sets.
_SHELL_IGNORED = (
    "cpu-affinity", "exit-on-error", "exit-timeout", "hwloc", "mpi", "nosetpgrp", "oom", "output",
    "pmi", "pmi-simple", "pty", "rlimit", "signal", "sysmon", "verbose",
)  # fmt: skip
_SHELL_AS_HERE = {
    "cpu-affinity": ("off",),
    "exit-timeout": ("none",),
    "gpu-affinity": ("on", "off"),
    "mpi": ("none",),
    "pmi": ("off",),
}
_SHELL_ALTERNATIVES = {
    "env-expand": "set the variable in the command, from FLUX_TASK_RANK or FLUX_JOB_ID",
    "gpu-affinity": "choose each task's GPU by FLUX_TASK_LOCAL_ID",
    "input": _VOLUME,
    "output": LOGS,
    "stage-in": _VOLUME,
    "taskmap": "remove it, and each node gets a block of ranks",
}


def report_shell_option(subject: str, key: str, value: object, report: Report) -> None:
    if value not in _SHELL_AS_HERE.get(key, ()):
        tell = report.skip if key in _SHELL_IGNORED else report.refuse
        tell(subject, _SHELL_ALTERNATIVES.get(key, ""))
