# shellcheck shell=sh disable=SC2030,SC2031,SC2034,SC2154
# What the programs of a pod share. They are POSIX sh, and run under dash, bash and busybox's ash.

_files=/slurm-bridge _tools=/slurm-bridge-run/bin _state=/slurm-bridge-run/state
_signals='HUP INT QUIT TERM USR1 USR2 ALRM'
# shellcheck disable=SC1091 # `submit` writes it
. "$_files/job"
# shellcheck disable=SC1091 # the launcher writes it
[ ! -e "$_state/pod" ] || . "$_state/pod"

# Sets $quoted to a word that a shell reads as $1.
quote() {
    quoted='' _rest=$1
    while case $_rest in *\'*) true ;; *) false ;; esac; do
        quoted="$quoted${_rest%%\'*}'\\''" _rest=${_rest#*\'}
    done
    quoted="'$quoted$_rest'"
}

# Prints assignments that restore the variables that are named.
save() {
    for _name; do
        eval "quote \"\$$_name\""
        printf '%s=%s\n' "$_name" "$quoted"
    done
}

# Prints the environment that this program was started with, one variable on a line. It is read
# from /proc because dash drops the names that it cannot use, such as bash's exported functions.
# In these lines, the control character CAN stands for a newline.
environment() {
    LC_ALL=C tr '\000\n' '\n\030' < "/proc/$$/environ"
}

# Turns such lines into commands that set them. Those that no shell can set are put before "$@".
restoring() {
    LC_ALL=C sed "s/'/'\\\\''/g
        /^[A-Za-z_][A-Za-z0-9_]*=/ { s/.*/command export '&'/; b
        }
        s/.*/set -- '&' \"\$@\"/" | LC_ALL=C tr '\030' '\n'
}

# Copies whole lines, with $1 before each, so that the output of tasks does not mix within a line.
relay() {
    # shellcheck disable=SC2086
    trap '' $_signals
    while IFS= read -r line; do printf '%s%s\n' "$1" "$line" || exit; done
    [ -z "$line" ] || printf "%s%s${1:+\\n}" "$1" "$line"
}

# Sets $name to the host name of node $1.
node_name() {
    if [ "$_nodes" = 1 ]; then name=$_hostname; else name=$_job-$1$_domain; fi
}

# Prints the names in a Slurm host list, such as a[01-03,7],b.
hostnames() (
    set -f
    rest=$1
    while [ -n "$rest" ]; do
        head=${rest%%[[, ]*} rest=${rest#"$head"}
        case $rest in
        \[*\]*)
            spans=${rest%%\]*} rest=${rest#*\]} tail=''
            while more=${rest%%[[, ]*} && tail=$tail$more rest=${rest#"$more"} &&
                case $rest in \[*\]*) true ;; *) false ;; esac; do
                tail=$tail${rest%%\]*}] rest=${rest#*\]}
            done
            IFS=,
            for span in ${spans#?}; do
                case $span in '' | *[!0-9-]* | -* | *- | *-*-*) exit 1 ;; esac
                first=${span%-*} last=${span#*-} width=${#first}
                first=${first#"${first%%[!0]*}"} last=${last#"${last%%[!0]*}"}
                [ "$((${last:-0} - ${first:-0}))" -lt 65536 ] || exit
                [ "${first:=0}" -le "${last:=0}" ] || exit
                while [ "$first" -le "$last" ]; do
                    case $tail in
                    *\[*) hostnames "$(printf "%s%0${width}d%s" "$head" "$first" "$tail")" || exit ;;
                    *) printf "%s%0${width}d%s\n" "$head" "$first" "$tail" ;;
                    esac
                    first=$((first + 1))
                done
            done
            ;;
        \[*) exit 1 ;;
        *) [ -z "$head" ] || printf '%s\n' "$head" ;;
        esac
        rest=${rest#[, ]}
    done
)

# Prints counts as Slurm does: 2 2 1 becomes 2(x2),1.
repeats() (
    text='' last=$1 times=0
    for each in "$@" ''; do
        if [ "$each" != "$last" ]; then
            [ "$times" = 1 ] || last="$last(x$times)"
            text=$text,$last last=$each times=0
        fi
        times=$((times + 1))
    done
    echo "${text#,}"
)

# Prints the file name for the pattern $1, in task $2 on node $3 of the step $step.
file_name() (
    rest=$1 path=''
    while case $rest in *%*) true ;; *) false ;; esac; do
        path=$path${rest%%\%*} rest=${rest#*%}
        width=${rest%%[!0-9]*} rest=${rest#"$width"} letter=${rest%"${rest#?}"} rest=${rest#?}
        case $letter in
        %) value=% ;;
        A) value=$array_job ;;
        a) value=$array_task ;;
        J) value=$job_id.$step ;;
        j) value=$job_id ;;
        N) value=$_hostname ;;
        n) value=$3 ;;
        s) value=$step ;;
        t) value=$2 ;;
        u) value=$user ;;
        x) value=$job_name ;;
        *) value=%$width$letter ;;
        esac
        case $value in '' | *[!0-9]*) ;; *) value=$(printf "%0${width:-1}d" "$value") ;; esac
        path=$path$value
    done
    case $path$rest in
    none) echo /dev/null ;;
    /*) printf '%s\n' "$path$rest" ;;
    *) printf '%s\n' "$directory/$path$rest" ;;
    esac
)

# Makes the directory of step $1 on this node. Each of the step's connections may be the first.
prepare_step() {
    mkdir -p "$_state/steps/$1"
    for _name in in out err events; do mkfifo "$_state/steps/$1/$_name" 2> /dev/null; done
    [ -p "$_state/steps/$1/events" ]
}

# Sends the signal $2 to every process of step $1 on this node: the tasks, their descendants, and
# those that have lost their parent but still have the step's mark in their environment.
signal_step() (
    cd "$_state/steps/$1" || exit 0
    case $2 in KILL | TERM) echo "$2" > stopped ;; esac
    set +f
    found=' ' signal=$2
    # shellcheck disable=SC2046
    set -- $(cat pid.*) $(grep -lF "SRUN_STEP=$_job/$1/" /proc/[0-9]*/environ | tr -cd '0-9\n')
    while [ $# != 0 ]; do
        pid=$1 && shift
        case $found in *" $pid "*) continue ;; esac
        found="$found$pid "
        for file in "/proc/$pid/task/"*/children; do
            children='' && read -r children < "$file"
            # shellcheck disable=SC2086
            set -- "$@" $children
        done
    done
    # shellcheck disable=SC2086
    kill "-$signal" $found
    exit 0
) 2> /dev/null

# Starts this node's share of step $1, in the background.
start_step() {
    env -i /bin/sh "$_files/tasks" "$1" 4> "$_state/steps/$1/out" 5> "$_state/steps/$1/err" \
        6> "$_state/steps/$1/events" 3>&- 7>&- 8>&- 9>&- > /dev/null 2>&1 &
}

# Connects to the host $1, sends the request $2 and then all input, and prints the reply. The request
# has a key in it, so it is no argument, which every user of the node could read.
call() {
    request=$2 "$_tools/nc" -w 10 "$1" "$_port" -e /bin/sh "$_files/peer" call 7<&0 8>&1 2> /dev/null
}

# The same, to node $1 once it has joined the job.
call_node() {
    read -r key address _ < "$_state/nodes/$1"
    for _ in 1 2 3 4 5; do
        call "$address" "$key $2" && return
        sleep 1
    done
    false
}

# Sends the signal $2 to step $1 on the nodes that follow.
signal_nodes() (
    id=$1 signal=$2 && shift 2
    for node; do
        if [ "$node" = 0 ]; then
            signal_step "$id" "$signal" &
        else
            call_node "$node" "signal $id $signal" < /dev/null &
        fi
    done
    wait
)
