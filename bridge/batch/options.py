"""sbatch's options, and whether `submit` supports, ignores or refuses each one."""

# After a name: `=` takes a value, and `?` takes one only if it is joined to the name.
_SUPPORTED = """
    account= array= chdir= constraint= cpus-per-gpu= cpus-per-task= exclusive? export= gpus=
    gpus-per-node= gpus-per-task= gres= hold job-name= licenses= mem= mem-per-cpu= mem-per-gpu=
    mincpus= nodes= ntasks= ntasks-per-node= partition= priority= qos= reservation= time= wckey=
    begin= dependency= exclude= kill-on-invalid-dep= parsable wait
    no-requeue ignore-pbs quiet verbose
"""
# The job does the same work without these.
_IGNORED = """
    acctg-freq= comment= consolidate-segments contiguous cores-per-socket= core-spec= cpu-freq=
    delay-boot= distribution= error= extra= extra-node-info= get-user-env? gpu-bind= gpu-freq=
    gres-flags= hint= mail-type= mail-user= mem-bind= mem-update= network=
    nice? no-kill? ntasks-per-core= ntasks-per-socket= oom-kill-step? open-mode= output=
    oversubscribe power= prefer= profile= propagate? requeue? resv-ports? segment= signal=
    sockets-per-node= spread-job spread-segments stepmgr switches= thread-spec= threads-per-core=
    time-min= tmp= tres-bind= use-min-nodes wait-all-nodes=
"""
# Without these, the job would run too soon, in the wrong place, or on the wrong input.
_REFUSED = """
    batch= bb= bbf= cluster-constraint= clusters= container= container-id= container-type=
    deadline= export-file= gid= gpus-per-socket= help input= mcs-label=
    nodefile= nodelist= ntasks-per-gpu= overcommit reboot resources= test-only tres-per-task= uid=
    usage version wrap=
"""


def table(text: str) -> dict[str, str]:
    return {word.rstrip("=?"): word[len(word.rstrip("=?")) :] for word in text.split()}


SUPPORTED, IGNORED, REFUSED = table(_SUPPORTED), table(_IGNORED), table(_REFUSED)
ARITY = SUPPORTED | IGNORED | REFUSED
ALIASES = {"tasks": "ntasks", "tasks-per-node": "ntasks-per-node", "cluster": "clusters"}
SHORT = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "H": "hold", "h": "help", "i": "input", "J": "job-name", "k": "no-kill",
    "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks",
    "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos",
    "S": "core-spec", "s": "oversubscribe", "t": "time", "V": "version", "v": "verbose",
    "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
LOGS = "`slurm-bridge logs` shows what the job prints"
ALTERNATIVES = {
    "output": LOGS,
    "error": LOGS,
    "nodelist": "use --constraint or --exclude, or a nodeSelector in a --template",
    "container": "use --image",
    "test-only": "use --dry-run",
}
