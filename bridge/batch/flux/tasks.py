"""The script that starts a node's share of a jobspec's tasks.

The command comes as its arguments, so no shell ever parses it.
"""

MAX_PER_NODE = 4096

# As in Flux, each node has a block of ranks, the first nodes take the remainder, and the result
# is the highest exit code. The trap keeps the container up while the tasks handle SIGTERM.
STARTER = b"""\
#!/bin/sh
export FLUX_JOB_ID="$SLURM_JOB_ID"
_count=$((FLUX_JOB_SIZE / FLUX_JOB_NNODES)) _extra=$((FLUX_JOB_SIZE % FLUX_JOB_NNODES))
_first=$((SLURM_NODEID * _count + (SLURM_NODEID < _extra ? SLURM_NODEID : _extra)))
_count=$((_count + (SLURM_NODEID < _extra)))
trap : TERM
_task=0 _pids= _worst=0
while [ "$_task" -lt "$_count" ]; do
    (
        export FLUX_TASK_RANK="$((_first + _task))" FLUX_TASK_LOCAL_ID="$_task"
        export SLURM_PROCID="$FLUX_TASK_RANK" SLURM_LOCALID="$_task"
        exec "$@"
    ) &
    _pids="$_pids $!" _task=$((_task + 1))
done
for _pid in $_pids; do
    while wait "$_pid"; _status=$?; kill -0 "$_pid" 2> /dev/null; do :; done
    [ "$_status" -le "$_worst" ] || _worst=$_status
done
exit "$_worst"
"""
