# shellcheck shell=sh disable=SC1102,SC2034,SC2086,SC2154,SC2329
# srun itself: it starts a step on its nodes, gathers the output, and forwards signals.

# shellcheck source=bridge/batch/pod/common.sh
. /slurm-bridge/common
# shellcheck source=bridge/batch/pod/options.sh
. "$_files/options"
# shellcheck source=bridge/batch/pod/layout.sh
. "$_files/layout"
export PATH LC_ALL=C
set -f

# Prints the environment that --export asks for. As in Slurm, ALL wins over NAME=VALUE.
exported() {
    echo TMPDIR=/tmp
    IFS=,
    for item in $export; do
        case $item in
        *=*) printf %s "$item" | tr '\n' '\030' && echo ;;
        *[!A-Za-z0-9_]*) ;;
        *) grep -a "^$item=" "$saved" ;;
        esac
    done
    unset IFS
    case ,$export, in
    *,[Aa][Ll][Ll],*) cat "$saved" ;;
    *) grep -a '^SLURM' "$saved" ;;
    esac
}

step_variables() {
    list='' counts=''
    for node in $chosen; do
        node_name "$node"
        list=$list,$name counts="$counts $((count_$node))"
    done
    set -- $counts
    counts=$(repeats "$@")
    if [ "$tasks" = $# ]; then order=${order:-cyclic}; else order=${order:-block}; fi
    printf '%s\n' "SLURM_STEP_ID=$step" "SLURM_STEPID=$step" "SLURM_STEP_NODELIST=${list#,}" \
        "SLURM_STEP_NUM_NODES=$#" "SLURM_NNODES=$#" "SLURM_STEP_NUM_TASKS=$tasks" \
        "SLURM_NTASKS=$tasks" "SLURM_NPROCS=$tasks" "SLURM_STEP_TASKS_PER_NODE=$counts" \
        "SLURM_TASKS_PER_NODE=$counts" "SLURM_DISTRIBUTION=$order" "SLURM_UMASK=$umask" \
        "SLURM_LAUNCH_NODE_IPADDR=$address" "SLURM_SRUN_COMM_HOST=$address" "SRUN_STEP=$_job/$step/" \
        ${tasks_per_node:+"SLURM_NTASKS_PER_NODE=$tasks_per_node"} \
        ${cpus_per_task:+"SLURM_CPUS_PER_TASK=$cpus_per_task"} ${label:+SLURM_LABELIO=1}
}

# Opens the file of the pattern $2 as descriptor $1, unless each task is to open its own.
redirect() {
    case $(printf %s "$2" | sed 's/%%//g; s/%[0-9]*/%/g') in '' | *%[tnN]*) return 1 ;; esac
    path=$(file_name "$2")
    (umask "$umask" && if [ -n "$append" ]; then true >> "$path"; else true > "$path"; fi) 2> /dev/null ||
        fail "Could not open the file $path."
    eval "exec $1>> \"\$path\""
}

# The tasks read descriptor 3, and write to 4 and 5.
open_streams() {
    exec 3< /dev/null 4>&1 5>&2
    case $input in
    none) ;;
    all) [ ! -e /proc/self/fd/0 ] || exec 3<&0 ;;
    *)
        path=$(file_name "$input")
        [ -r "$path" ] || fail "Could not open stdin file $path."
        exec 3< "$path"
        ;;
    esac
    # shellcheck disable=SC3013 # every shell here has -ef
    if [ /proc/self/fd/3 -ef /dev/null ]; then input=''; else input=yes; fi
    error=${error:-$output}
    if redirect 4 "$output"; then
        [ "$error" != "$output" ] || { exec 5>&4 && error=''; }
        output=''
    fi
    ! redirect 5 "$error" || error=''
}

# Prints what node $1, the step's node $2, needs to know. The step's command follows them.
request() {
    eval "ranks=\$ranks_$1 cpus=\$cpus_$1 devices=\$devices_$1"
    node_id=$2
    save ranks cpus devices node_id
    printf '%s\n' "$shared"
}

gather() {
    if [ "$several_nodes" ] && [ -z "$unbuffered" ]; then relay ''; else cat; fi
}

report() {
    while read -r line; do echo "exit $1 $line" >&6; done
}

run_here() {
    request 0 "$1" > "$home/request"
    start_step "$step"
    trap '' $_signals
    gather < "$home/out" >&4 &
    gather < "$home/err" >&5 &
    report 0 < "$home/events"
    wait
}

run_on() {
    lost() { echo "lost $1" >&6; }
    request "$1" "$2" > "$home/request.$1"
    sizes="$("$_tools/wc" -c < "$home/request.$1") $("$_tools/wc" -c < "$home/changes")"
    cat "$home/changes" >> "$home/request.$1"
    { call_node "$1" "read $step out" || lost "$1"; } | gather >&4 &
    { call_node "$1" "read $step err" || lost "$1"; } | gather >&5 &
    { call_node "$1" "start $step $sizes" < "$home/request.$1" || lost "$1"; } | report "$1"
    wait
}

# Every task gets a copy of the input. Sets $feeder to the process that reads it.
feed() {
    set --
    for node in $chosen; do
        if [ "$node" = 0 ]; then
            set -- "$@" "$home/in"
        else
            mkfifo "$home/in.$node" && set -- "$@" "$home/in.$node"
            (
                exec 3<&- 4>&- 5>&- > /dev/null 2>&1
                exec < "$home/in.$node"
                call_node "$node" "write $step" || echo "lost $node" >&6
            ) &
        fi
    done
    (trap '' PIPE && exec tee "$@") <&3 4>&- 5>&- > /dev/null 2>&1 &
    feeder=$!
}

# Posts the event $2 in $1 seconds, unless the step has ended by then.
set_timer() {
    (
        trap 'kill -KILL $!; exit' PIPE
        sleep "$1" &
        wait $! && echo "$2" >&6
    ) 3<&- 4>&- 5>&- > /dev/null 2>&1 &
    timers="$timers $!"
}

# As in Slurm, SIGKILL follows SIGTERM after 30 seconds.
terminate() {
    [ -z "$stopping" ] || return 0
    stopping=yes
    echo "srun: $1StepId=$job_id.$step" >&2
    signal_nodes "$step" TERM $chosen
    set_timer 30 'signal KILL'
}

task_ended() {
    ended=$((ended + 1)) worst=$(($3 > worst ? $3 : worst))
    [ "$ended" != 1 ] || [ "$max_wait" = 0 ] || set_timer "$max_wait" waited
    [ "$3" != 0 ] || return 0
    node_name "$1"
    echo "srun: error: $name: task $2: Exited with exit code $3" >&2
    [ "$kill_on_bad_exit" = 0 ] || [ "$ended" = "$tasks" ] || terminate 'Terminating '
}

supervise() {
    ended=0 worst=0 stopping='' timers='' feeder='' left=0
    for node in $chosen; do
        # The tasks of this node inherit what is ignored here.
        [ "$node" = 0 ] || trap '' $_signals
        {
            if [ "$node" = 0 ]; then run_here "$left"; else run_on "$node" "$left"; fi
            echo "done $node" >&6
        } 3<&- &
        left=$((left + 1))
    done
    trap '' $_signals
    [ -z "$input" ] || feed
    [ "$time_limit" = 0 ] || set_timer "$time_limit" expired
    while [ "$left" != 0 ] && read -r event node rank code <&6; do
        case $event in
        exit) task_ended "$node" "$rank" "$code" ;;
        done) left=$((left - 1)) ;;
        signal) signal_nodes "$step" "$node" $chosen ;;
        waited) terminate "First task exited ${max_wait}s ago. Terminating " ;;
        expired) terminate 'The time limit has passed. Terminating ' ;;
        lost)
            node_name "$node"
            echo "srun: error: cannot reach $name on port $_port." >&2
            worst=$((worst ? worst : 1))
            signal_nodes "$step" KILL $chosen
            break
            ;;
        esac
    done
    if [ "$left" = 0 ] && [ "$ended" != "$tasks" ]; then
        echo "srun: error: lost $((tasks - ended)) of the $tasks tasks." >&2
        worst=$((worst ? worst : 1))
    fi
    [ -z "$timers" ] || kill -PIPE $timers 2> /dev/null
    [ -z "$feeder" ] || kill -KILL "$feeder" 2> /dev/null
    rm -rf "$home" "$_state/held/$$"
    exit "$worst"
}

# As in Slurm, a signal to end srun kills the tasks. When the job ends, they have their own SIGTERM.
end_step() {
    [ ! -e "$_state/ending" ] || return 0
    [ -n "$quiet" ] || echo "srun: forcing job termination" >&2
    echo signal KILL >&6
}

umask=$1 saved=$_state/environment.$$ && shift
trap 'rm -f "$saved"' EXIT
eval "$(grep -a '^S\(LURM\|RUN\)_[A-Z_]*=' "$saved" | restoring)"
job_id=${SLURM_JOB_ID:-} job_name=${SLURM_JOB_NAME:-} user=${SLURM_JOB_USER:-}
array_job=${SLURM_ARRAY_JOB_ID:-$job_id} array_task=${SLURM_ARRAY_TASK_ID:-4294967294}
address=$(sed -n 's/^SRUN_POD_IP=//p' "$_state/environment")
read_options "$@"
shift "$used"
[ "$_rank" = 0 ] || fail "a step can be started only on the job's first node."
allocate
open_streams

home=$_state/steps/$step
prepare_step "$step" && mkfifo "$home/all" "$home/alive" && exec 6<> "$home/all" || exit
echo $chosen > "$home/nodes"
{
    exported
    step_variables
} > "$home/environment"
case ${chosen# } in *' '*) several_nodes=yes ;; *) several_nodes='' ;; esac
# What the script has not changed is sent by name, so that a task has the value of its own pod.
# shellcheck disable=SC2016
[ "$chosen" = ' 0' ] || "$_tools/awk" -F = 'NR == FNR { own[$0]; next } { print $0 in own && !/^SLURM/ ? $1 : $0 }' \
    "$_state/environment" "$home/environment" > "$home/changes"
command='' limits=''
for word; do quote "$word" && command="$command $quoted"; done
for flag in c l n s v; do
    # shellcheck disable=SC3045 # every shell here has these
    limits="$limits ulimit -S -$flag $(ulimit -S -$flag);"
done
shared=$(save command limits umask directory tasks label unbuffered input output error append \
    gpus_per_task gpus_per_node bind_gpus job_id job_name user array_job array_task)

supervise < /dev/null &
supervisor=$!
# If srun is killed outright, this pipe closes.
{
    trap '' $_signals
    read -r _
    [ ! -e "$home" ] || echo signal KILL >&6
} < "$home/alive" 3<&- 4>&- 5>&- > /dev/null 2>&1 &
exec 9> "$home/alive"
trap end_step HUP INT QUIT TERM
trap 'echo signal USR1 >&6' USR1
trap 'echo signal USR2 >&6' USR2
trap : ALRM
while wait "$supervisor"; status=$?; kill -0 "$supervisor" 2> /dev/null; do :; done
exit "$status"
