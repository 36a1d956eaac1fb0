# shellcheck shell=sh disable=SC2154,SC2329
# A pod's first process. On the job's first node it runs the script, and on the others the tasks
# that srun sends. Its own variables begin with _, so that they replace none of the image's.

_given_path=$PATH
PATH=$PATH:/usr/bin:/bin:/slurm-bridge-run/bin
# A container that restarts finds the files of its last run.
_run=/slurm-bridge-run
[ ! -e "$_run/state" ] || rm -rf "$_run/state" "$_run/stopped" "$_run/status"
# shellcheck source=bridge/batch/pod/common.sh
. /slurm-bridge/common

say() { echo "slurm-bridge: $*" >&2; }

# Sets $_status. While it waits, the shell also reaps the pod's orphans.
wait_for() {
    while wait "$1"; _status=$?; kill -0 "$1" 2> /dev/null; do :; done
}

set_rank() {
    _rank=${JOB_COMPLETION_INDEX:-0}
    if [ -e "$_files/array" ]; then
        while read -r _task && [ "$_rank" -gt 0 ]; do _rank=$((_rank - 1)); done < "$_files/array"
        export SLURM_ARRAY_TASK_ID="$_task"
    fi
    # Every pod has the size of the fullest node, and Slurm would give a node with fewer tasks less.
    _cpus=${SLURM_CPUS_ON_NODE:-1}
    [ "$_rank" -lt "$_full_nodes" ] || _cpus=$((_cpus - _spare_cpus))
}

# A node is named after its pod. The short name resolves if the Service's domain is searched.
set_names() {
    read -r _hostname < /proc/sys/kernel/hostname
    _domain=.$_job _slurm_nodes=$SLURM_JOB_NODELIST _slurm_node=$SLURMD_NODENAME
    [ "$_nodes" != 1 ] || return 0
    _own=$(sed -n "s/.*[[:space:]]$_job-$_rank\.\($_job\.[^[:space:]]*\).*/\1/p" /etc/hosts)
    if [ -n "$_own" ] && sed -n 's/^search.*/& /p' /etc/resolv.conf | grep -qF " $_own "; then
        _domain=''
    fi
    _hostname=$_job-$_rank$_domain
} 2> /dev/null

prepare_state() {
    _missing=''
    for _name in cat env grep mkdir mkfifo mv rm sed sleep tee tr; do
        command -v "$_name" > /dev/null || _missing="$_missing $_name"
    done
    [ -z "$_missing" ] || return 0 # the script may not need srun, which says so if it does
    mkdir -m 700 "$_state" "$_state/steps" "$_state/held" "$_state/nodes" || return
    environment > "$_state/environment"
    _gpus=${SLURM_GPUS_ON_NODE:-0} _devices=${CUDA_VISIBLE_DEVICES:-} _env=$(command -v env)
    case $_env in /*) ;; *) _env=/usr/bin/env && [ -x "$_env" ] || _env=/bin/env ;; esac
    # A shell starts its background commands with these signals ignored, and cannot undo that.
    _reset=--default-signal=INT,QUIT
    "$_env" "$_reset" /bin/sh -c : 2> /dev/null || _reset=''
    save PATH _rank _hostname _domain _slurm_nodes _slurm_node _cpus _gpus _devices _env _reset \
        > "$_state/pod"
    echo "- - $_cpus $_gpus" > "$_state/nodes/$_rank"
}

# Prints the variables that sbatch sets and that are known only now.
job_variables() (
    if [ "$_nodes" -gt 1000 ]; then # a variable holds at most 128 KiB
        SLURM_JOB_NODELIST="$_job-[0-$((_nodes - 1))]$_domain"
    else
        SLURM_JOB_NODELIST='' node=0
        while [ "$node" -lt "$_nodes" ]; do
            node_name "$node"
            SLURM_JOB_NODELIST=${SLURM_JOB_NODELIST:+$SLURM_JOB_NODELIST,}$name node=$((node + 1))
        done
    fi
    set -- "$_cpus"
    while [ $# -lt "$_nodes" ]; do
        read -r _ _ cpus _ < "$_state/nodes/$#" && set -- "$@" "$cpus" || exit
    done
    # shellcheck disable=SC2046
    [ -n "${SLURM_NTASKS:-}" ] ||
        SLURM_TASKS_PER_NODE=$(repeats $(for cpus; do echo "$((cpus / ${SLURM_CPUS_PER_TASK:-1}))"; done))
    id() { command id "$@" 2> /dev/null; }
    for each in \
        "SLURM_JOB_NODELIST=$SLURM_JOB_NODELIST" "SLURM_NODELIST=$SLURM_JOB_NODELIST" \
        "SLURMD_NODENAME=$_hostname" "SLURM_TOPOLOGY_ADDR=$_slurm_node" \
        "SLURM_CPUS_ON_NODE=$_cpus" "SLURM_JOB_CPUS_PER_NODE=$(repeats "$@")" \
        "SLURM_TASKS_PER_NODE=$SLURM_TASKS_PER_NODE" \
        "SLURM_SUBMIT_DIR=$PWD" "SLURM_SUBMIT_HOST=$_hostname" "SLURM_JOB_UID=$(id -u)" \
        "SLURM_JOB_GID=$(id -g)" "SLURM_JOB_USER=$(id -un)" "USER=${USER:-$(id -un)}" \
        "SLURM_JOB_START_TIME=$(date +%s 2> /dev/null)" "SLURM_JOB_END_TIME=$(end_time)" \
        "TMPDIR=${TMPDIR:-/tmp}" "CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-${SLURM_JOB_GPUS:-}}"; do
        quote "$each"
        [ -z "${each#*=}" ] || echo "export $quoted"
    done
)

# The pod's annotation has the form 2030-01-02T03:04:05Z.
end_time() {
    _time=${SLURM_JOB_END_TIME%Z}
    [ -z "$_time" ] || date -u -d "${_time%T*} ${_time#*T}" +%s 2> /dev/null
}

listen() {
    "$_tools/setsid" "$_tools/nc" -ll -p "$_port" -e /bin/sh "$_files/peer" serve \
        < /dev/null > /dev/null 9>&- &
}

# Calls $2 until it succeeds. Another node may take long to pull its image. $1 says what is awaited.
await() {
    _began=$(date +%s) _told=''
    until "$2"; do
        [ ! -e "$_state/ending" ] || exit 143
        _waited=$(($(date +%s) - _began))
        if [ "$_waited" -ge 1800 ] || { [ "$_waited" -ge 60 ] && [ -z "$_told" ]; }; then
            say "$1 after $_waited s. The job's pods need cluster DNS, and to reach each other on port $_port."
            [ "$_waited" -lt 1800 ] || exit 1
            _told=yes
        fi
        "$_tools/sleep" "0.$((_waited < 10 ? 2 : 9))"
    done
}

all_have_joined() {
    set -- "$_state"/nodes/*
    [ $# = "$_nodes" ]
}

has_joined() {
    call "$_job-0.$_job" "$_key join $_rank" < /dev/null >&9
}

run_tasks() {
    trap : TERM
    read -r _key < /proc/sys/kernel/random/uuid
    echo "$_key" > "$_state/key"
    mkfifo "$_state/orders" && exec 9<> "$_state/orders"
    listen
    {
        trap '' TERM
        (await "the job's first pod has not answered" has_joined)
        echo lost >&9
    } &
    while :; do
        read -r _order _value <&9 || continue
        case $_order in
        start) (start_step "$_value") ;;
        end) exit "$_value" ;;
        lost)
            [ ! -e "$_state/ending" ] || exit 143
            say "lost the job's first pod."
            exit 1
            ;;
        esac
    done
}

# As --signal asks, some time before the job's end.
warn_of_the_end() (
    exec 9>&-
    left=$((SLURM_JOB_END_TIME - $(date +%s) - _warning_seconds))
    sleep "$((left > 1 ? left : 1))"
    [ "$_warning_target" != script ] || { read -r pid < "$_run/pid" && kill "-$_warning" "$pid"; exit; }
    for file in "$_state"/steps/*/nodes; do
        id=${file%/*}
        # shellcheck disable=SC2046
        [ ! -e "$file" ] || signal_nodes "${id##*/}" "$_warning" $(cat "$file")
    done
) 2> /dev/null

run_script() {
    read -r _first < "$_files/script"
    for _program in ${_first#??}; do
        [ -x "$_program" ] || say "the image has no $_program, which the script names"
        break
    done
    # Only a login shell would define `module` by itself. Some of these files do nothing in a job.
    _modules=''
    for _name in /etc/profile.d/*modulepath.sh /etc/profile.d/modules.sh /etc/profile.d/*lmod.sh; do
        [ ! -r "$_name" ] || _modules="$_modules SLURM_NODELIST= . $_name;"
    done
    set -- "$_files/script" "$@"
    if [ -n "$_modules" ] && command -v bash > /dev/null; then
        set -- "$(command -v bash)" -c "$_modules export -f module; exec \"\$@\"" bash "$@"
    fi
    # `wait` loses the status if a signal comes as the script ends, as with `trap 'kill 0' EXIT`.
    (
        trap : HUP TERM USR1 USR2 ALRM
        (
            read -r SLURM_TASK_PID _ < /proc/self/stat
            echo "$SLURM_TASK_PID" > "$_run/pid"
            export SLURM_TASK_PID PATH="$_files/bin:$_given_path"
            exec ${_reset:+"$_env" "$_reset"} "$@" 2>&8 8>&-
        )
        _status=$?
        echo "$_status" > "$_run/status"
        exit "$_status"
    ) 8>&2 2> /dev/null 9>&- &
    _parent=$!
    [ -z "$_warning" ] || [ -z "${SLURM_JOB_END_TIME:-}" ] || { warn_of_the_end & }
    wait_for "$_parent"
    [ ! -s "$_run/status" ] || read -r _status < "$_run/status"
}

steps_run() {
    for _file in "$_state"/held/*; do
        ! kill -0 "${_file##*/}" 2> /dev/null || return 0
    done
    false
}

# The other pods end well, so that the Job has the script's result, unless it is to be run again.
dismiss_nodes() {
    echo "$((_status && _retries))" > "$_state/result"
    exec 9>&-
    for _ in $("$_tools/seq" 100); do
        set -- "$_state"/nodes/*
        [ $# != 1 ] || break
        "$_tools/sleep" 0.1
    done
}

_reset='' _env=''
set_rank
set_names
prepare_state
# A container's first process ignores SIGTERM unless it traps it, and Slurm signals every process.
_ending=''
trap '[ -n "$_ending" ] || { _ending=yes; true 2> /dev/null > "$_state/ending"; kill -TERM 0; }' TERM
if [ "$_rank" != 0 ]; then
    run_tasks &
    wait_for $!
    exit "$_status"
fi
if [ "$_nodes" != 1 ]; then
    mkfifo "$_state/running" && exec 9<> "$_state/running"
    listen
    await "the job's other pods have not all joined" all_have_joined
fi
_variables=$(job_variables)
unset SLURM_JOB_END_TIME
[ -n "${SLURM_CLUSTER_NAME:-}" ] || unset SLURM_CLUSTER_NAME
eval "$_variables"
if [ -n "$_relative_directory" ] && ! cd "./$_relative_directory" 2> /dev/null; then
    say "couldn't chdir to $PWD/$_relative_directory: going to /tmp instead"
    cd /tmp || exit
fi
run_script "$@"
# As under Slurm, a job that is cancelled or out of time has failed, however its script ends.
[ "$_status" != 0 ] || [ ! -e "$_run/stopped" ] || _status=143
# As under Slurm, tasks have until the end of the grace period to handle SIGTERM.
while [ -n "$_ending" ] && steps_run; do sleep 1; done
[ "$_nodes" = 1 ] || dismiss_nodes
exit "$_status"
