# shellcheck shell=sh disable=SC2034,SC2154
# Reads srun's options, as getopt_long would. The tables of their names are in the file `job`.

fail() {
    echo "srun: error: $*" >&2
    exit 1
}

number() {
    case $2 in '' | *[!0-9]* | ??????????*) fail "Invalid numeric value \"$2\" for --$1." ;; esac
    number=${2#"${2%%[!0]*}"} number=${number:-0}
    [ "$number" -ge "${3:-1}" ] || fail "Invalid numeric value \"$2\" for --$1."
}

# Sets $number to the seconds in a time limit.
duration() {
    days=0 clock=$1
    case $1 in
    UNLIMITED | unlimited | INFINITE | infinite | -1) clock=0:0:0 ;;
    *-*:*:*) days=${1%%-*} clock=${1#*-} ;;
    *-*:*) days=${1%%-*} clock=${1#*-}:0 ;;
    *-*) days=${1%%-*} clock=${1#*-}:0:0 ;;
    *:*:*) ;;
    *:*) clock=0:$1 ;;
    *) clock=0:$1:0 ;;
    esac
    number time "$days" 0 && total=$((number * 24))
    number time "${clock%%:*}" 0 && total=$(((total + number) * 60)) clock=${clock#*:}
    number time "${clock%%:*}" 0 && total=$(((total + number) * 60))
    number time "${clock#*:}" 0 && number=$(((total + number + 59) / 60 * 60))
}

# A step's own count of GPUs takes the place of the job's count for each task.
forget_task_gpus() {
    [ "$task_gpus_from" = arguments ] || gpus_per_task=''
}

# Applies the option $1 with the value $2.
apply() {
    case $_refused in *" $1 "*) fail "--$1 cannot be honoured in a pod." ;; esac
    allows "$1" "$2" || fail "--$1=$2 cannot be honoured in a pod."
    case $1 in
    chdir) case $2 in /*) directory=$2 ;; *) directory=$PWD/$2 ;; esac ;;
    cpus-per-task) number "$1" "$2" && cpus_per_task=$number exact=yes ;;
    distribution) case $2 in cyclic*) order=cyclic ;; *) order=block ;; esac ;;
    error) error=$2 && [ "$2" != all ] || error='' ;;
    exact | exclusive) exact=yes ;;
    exclude) excluded=$2 ;;
    export) export=$2 ;;
    external-launcher) overlap=yes overcommit=yes whole=yes cpus_per_task='' gpus_per_task='' ;;
    gpu-bind) bind_gpus='' ;;
    gpus) number "$1" "${2##*:}" 0 && gpus=$number && forget_task_gpus ;;
    gpus-per-node) number "$1" "${2##*:}" 0 && gpus_per_node=$number && forget_task_gpus ;;
    gpus-per-task) number "$1" "${2##*:}" 0 && gpus_per_task=$number task_gpus_from=$from ;;
    gres)
        case $2 in none) number=0 ;; *:*[!0-9]*:* | *:[0-9]*) number "$1" "${2##*:}" 0 ;; *) number=1 ;; esac
        gpus_per_node=$number && forget_task_gpus
        ;;
    input) input=$2 ;;
    job-name) job_name=$2 ;;
    jobid) [ "$2" = "$job_id" ] || fail "--jobid=$2 cannot be honoured; a pod has only its own job." ;;
    kill-on-bad-exit) number "$1" "${2:-1}" 0 && kill_on_bad_exit=$number ;;
    label) label=yes ;;
    nodelist) required=$2 ;;
    nodes)
        number "$1" "${2%%-*}" && min_nodes=$number
        number "$1" "${2#*-}" "$min_nodes" && max_nodes=$number nodes_from=$from
        ;;
    ntasks) number "$1" "$2" && tasks=$number tasks_from=$from ;;
    ntasks-per-node | tasks-per-node) number "$1" "$2" && tasks_per_node=$number ;;
    open-mode) case $2 in [aA]*) append=yes ;; *) append='' ;; esac ;;
    output) output=$2 && [ "$2" != all ] || output='' ;;
    overcommit) overcommit=yes ;;
    overlap) overlap=yes ;;
    quiet) quiet=yes ;;
    relative) number "$1" "$2" 0 && relative=$number ;;
    time) duration "$2" && time_limit=$number ;;
    unbuffered) unbuffered=yes ;;
    wait) number "$1" "$2" 0 && max_wait=$number ;;
    whole) whole=yes ;;
    esac
}

unrecognized() {
    echo "srun: $1" >&2
    exit 255
}

# Sets $option to the entry of the table that $1 names, in full or by an unambiguous prefix.
long_option() {
    option='' matches=0
    for entry in $_options; do
        case ${entry%[=?]} in
        "$1") option=$entry && return ;;
        "$1"*) option=$entry matches=$((matches + 1)) ;;
        esac
    done
    [ "$matches" != 0 ] || unrecognized "unrecognized option '--$1'"
    [ "$matches" = 1 ] || unrecognized "option '--$1' is ambiguous"
}

# Sets $used to the number of arguments that come before the command.
read_options() {
    directory=$PWD cpus_per_task='' exact='' whole='' order='' error='' output='' input=all
    excluded='' required='' export=ALL bind_gpus=yes gpus='' gpus_per_node='' gpus_per_task=''
    kill_on_bad_exit=0 label='' min_nodes=$_nodes max_nodes=$_nodes tasks='' tasks_per_node=''
    append='' overcommit='' overlap='' quiet='' relative=0 time_limit=0 unbuffered='' max_wait=0
    nodes_from='' tasks_from='' task_gpus_from='' from=environment
    for entry in $_option_variables; do
        eval "value=\${${entry%=*}:-}"
        [ -z "$value" ] || apply "${entry#*=}" "$value"
    done
    from=arguments used=$#
    while [ $# != 0 ]; do
        case $1 in
        --) shift && break ;;
        --*)
            word=${1#--} && shift
            long_option "${word%%=*}"
            case $option/$word in
            *[=?]/*=*) value=${word#*=} ;;
            *=/*) [ $# != 0 ] || unrecognized "option '--$word' requires an argument" && value=$1 && shift ;;
            */*=*) unrecognized "option '--$option' doesn't allow an argument" ;;
            *) value='' ;;
            esac
            apply "${option%[=?]}" "$value"
            ;;
        -?*)
            word=${1#-} && shift
            while [ -n "$word" ]; do
                letter=${word%"${word#?}"} word=${word#?} option=${_letters#*" $letter:"}
                [ "$option" != "$_letters" ] || unrecognized "invalid option -- '$letter'"
                long_option "${option%% *}"
                case $option/$word in
                *=/) [ $# != 0 ] || unrecognized "option requires an argument -- '$letter'" && value=$1 && shift ;;
                *[=?]/*) value=$word word='' ;;
                *) value='' ;;
                esac
                apply "${option%[=?]}" "$value"
            done
            ;;
        *) break ;;
        esac
    done
    used=$((used - $#))
    [ $# != 0 ] || fail "No command given to execute."
    for word; do
        [ "$word" != : ] || fail "a heterogeneous step, with \` : \`, cannot be honoured in a pod."
    done
}
