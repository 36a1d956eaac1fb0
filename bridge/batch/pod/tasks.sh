# shellcheck shell=sh disable=SC2031,SC2086,SC2154
# Runs a node's tasks of the step $1. Descriptors 4 and 5 take their output, and 6 their results.

# shellcheck source=bridge/batch/pod/common.sh
. /slurm-bridge/common
export PATH
trap : $_signals # a task would inherit a signal that is ignored
step=$1 home=$_state/steps/$1
# shellcheck disable=SC1091
. "$home/request"

# Prints the devices that task $1 of this node may see.
visible_devices() (
    list='' position=0
    for device in $devices; do
        if [ -z "$bind_gpus" ] || [ "${gpus_per_task:-0}" = 0 ] || [ "$((position / gpus_per_task))" = "$1" ]; then
            names=$_devices,
            while [ "$device" != 0 ] && [ -n "$_devices" ]; do names=${names#*,} device=$((device - 1)); done
            if [ -n "$_devices" ]; then list=$list,${names%%,*}; else list=$list,$device; fi
        fi
        position=$((position + 1))
    done
    echo "${list#,}"
)

# Prints the variables of task $1, which is task $2 of this node.
task_variables() {
    all=$(printf %s "${ranks# }" | tr ' ' ,)
    printf '%s\n' "SLURM_PROCID=$1" "SLURM_LOCALID=$2" "SLURM_NODEID=$node_id" "SLURM_GTIDS=$all" \
        "SLURM_CPUS_ON_NODE=$cpus" "SLURMD_NODENAME=$_hostname" "SLURM_TOPOLOGY_ADDR=$_slurm_node" \
        "SLURM_TASK_PID=$pid" "PWD=$PWD"
    if [ -n "$gpus_per_task$gpus_per_node" ]; then
        echo "CUDA_VISIBLE_DEVICES=$(visible_devices "$2")"
        set -- $devices
        echo "SLURM_GPUS_ON_NODE=$#"
        echo "SLURM_STEP_GPUS=$(printf %s "${devices# }" | tr ' ' ,)"
    fi
}

# Becomes task $1, which is task $2 of this node.
become_task() {
    read -r pid _ < /proc/self/stat
    echo "$pid" > "$home/pid.$1"
    if [ -e "$home/stopped" ]; then
        read -r signal < "$home/stopped"
        kill -s "${signal:-KILL}" "$pid"
    fi
    if ! cd "$directory" 2> /dev/null; then
        echo "srun: error: couldn't chdir to \`$directory': going to /tmp instead" >&2
        cd /tmp 2> /dev/null || cd / || exit
    fi
    _restore=$(cat "$home/environment" && task_variables "$1" "$2")
    _restore=$(printf '%s\n' "$_restore" | restoring)
    eval "$limits" 2> /dev/null
    umask "$umask"
    eval "set -- $command"
    find_program "$1" || exit 2
    shift
    # env would take a path with = in it for a variable.
    case $program in
    *=*) set -- /bin/sh -c 'exec "$@"' sh "$program" "$@" ;;
    *) set -- "$program" "$@" ;;
    esac
    unset PATH OLDPWD
    eval "$_restore" 2> /dev/null
    exec "$_env" $_reset "$@"
}

# As in Slurm, the working directory is searched after the task's PATH.
find_program() {
    case $1 in
    */*) program=$1 && [ -f "$1" ] && [ -x "$1" ] && return ;;
    *)
        places=$(sed -n 's/^PATH=//p' "$home/environment" | sed -n '$p')
        places=${places:-$PATH}:.:
        while [ -n "$places" ]; do
            program=${places%%:*} program=${program:-.}/$1 places=${places#*:}
            [ -f "$program" ] && [ -x "$program" ] && return
        done
        ;;
    esac
    if [ -e "$1" ]; then why='Permission denied'; else why='No such file or directory'; fi
    echo "srun: error: execve(): $1: $why" >&2
    false
}

# Copies a stream of task $1 to the file of the pattern $2, or else to standard output.
forward() {
    trap '' $_signals
    exec 4>&- 5>&- 6>&- 7>&-
    [ -z "$2" ] || exec >> "$(file_name "$2" "$1" "$node_id")"
    if [ -n "$label" ]; then
        relay "$(printf "%${#last_rank}s: " "$1")"
    elif [ "$tasks" = 1 ] || [ -n "$unbuffered" ]; then
        cat
    else
        relay ''
    fi
}

run_task() {
    trap : $_signals
    source=/dev/null
    [ -z "$input" ] || source=$home/in.task$1
    {
        {
            trap : $_signals
            (become_task "$@" 2>&7 4>&- 5>&- 6>&- 7>&-) < "$source"
            status=$?
            rm -f "$home/pid.$1"
            echo "$1 $status" >&6
        } | forward "$1" "$output" >&4
    } 7>&1 | forward "$1" "$error" >&5
}

last_rank=$((tasks - 1))
set --
for rank in $ranks; do
    for pattern in "$output" "$error"; do
        [ -n "$pattern" ] || continue
        path=$(file_name "$pattern" "$rank" "$node_id")
        (umask "$umask" && if [ -n "$append" ]; then true >> "$path"; else true > "$path"; fi) && continue
        echo "srun: error: Could not open the file $path on $_hostname." >&5
        printf '%s 1\n' $ranks >&6
        exit
    done
    [ -z "$input" ] || { mkfifo "$home/in.task$rank" && set -- "$@" "$home/in.task$rank"; }
done
[ -z "$input" ] || (trap '' PIPE $_signals && exec tee "$@" < "$home/in") 4>&- 5>&- 6>&- &
feeder=${input:+$!}
{
    local_id=0
    for rank in $ranks; do
        run_task "$rank" "$local_id" 6>&1 > /dev/null &
        local_id=$((local_id + 1))
    done
} | {
    trap '' $_signals
    for _ in $ranks; do read -r line && echo "$line" >&6; done
    # As in Slurm, what the tasks leave running ends with the step.
    signal_step "$step" KILL
}
[ -z "$feeder" ] || kill -KILL "$feeder"
[ "$_rank" = 0 ] || rm -f "$home/whole" "$home/request" "$home/environment"
