# shellcheck shell=sh disable=SC1102,SC2034,SC2086,SC2154
# Places a step's tasks as slurmctld would. A variable such as count_3 belongs to node 3.
#
# Each running srun has a file in held/, with a line for each node: its number, the CPUs that the
# step holds there, and the numbers of its GPUs.

warn() { echo "srun: warning: $*" >&2; }

refuse() { fail "Unable to create step for job $job_id: $*"; }

# Sets $listed to the numbers of the nodes in a host list, which has the pods' names or Slurm's.
list_nodes() {
    listed=' '
    [ -n "$1" ] || return 0
    case $1 in */*) set -- "$(tr '\n' , < "$1")" ;; esac
    names=$(hostnames "$1") || fail "Invalid node list specified"
    for name in $names; do
        node=${name%%.*} node=${node#"$_job-"}
        case ,$_slurm_nodes, in *",$name,"*)
            before=,$_slurm_nodes, before=$(printf %s "${before%%",$name,"*}" | tr -cd ,)
            node=${#before}
            ;;
        esac
        [ "${name%%.*}" != "${_hostname%%.*}" ] || node=0
        case $node in '' | *[!0-9]*) continue ;; esac
        case $listed in *" $node "*) continue ;; esac
        [ "$node" -ge "$_nodes" ] || listed="$listed$node "
    done
}

# Settles the numbers of tasks and nodes, and the nodes that the step must and may use.
size_step() {
    list_nodes "$excluded" && excluded=$listed
    for name in $(hostnames "$required"); do
        list_nodes "$name"
        [ "$listed" != ' ' ] || refuse "Requested node configuration is not available"
    done
    list_nodes "$required" && required=$listed
    if [ -n "$tasks_per_node" ] && [ "$tasks_from/$nodes_from" = environment/arguments ]; then
        tasks=''
    fi
    if [ -z "$tasks" ] && [ "${gpus:-0}" != 0 ] && [ "${gpus_per_task:-0}" != 0 ]; then
        tasks=$(((gpus + gpus_per_task - 1) / gpus_per_task))
    fi
    tasks=${tasks:-$((min_nodes * ${tasks_per_node:-1}))}
    if [ "$tasks" -lt "$min_nodes" ]; then
        warn "can't run $tasks processes on $min_nodes nodes, setting nnodes to $tasks"
        min_nodes=$tasks
    fi
    others='' usable=0 node=$relative
    while [ "$node" -lt "$_nodes" ]; do
        case $excluded/$required in
        *" $node "*/*" $node "*) refuse "Requested node configuration is not available" ;;
        *" $node "*/*) usable=$((usable - 1)) ;;
        */*" $node "*) ;;
        *) others="$others $node" ;;
        esac
        usable=$((usable + 1)) node=$((node + 1))
    done
    [ "$min_nodes" -le "$usable" ] || fail "Only allocated $usable nodes asked for $min_nodes"
    nodes=$((max_nodes < usable ? max_nodes : usable)) nodes=$((tasks < nodes ? tasks : nodes))
    if [ -n "$tasks_per_node" ] && [ "$tasks" -gt "$((nodes * tasks_per_node))" ]; then
        warn "can't honor --ntasks-per-node set to $tasks_per_node which doesn't match the requested" \
            "tasks $tasks with the maximum number of requested nodes $nodes. Ignoring --ntasks-per-node."
        tasks_per_node=''
    fi
    [ -z "$gpus" ] || gpus_per_node=$(((gpus + nodes - 1) / nodes))
    [ -z "$whole" ] || exact=''
}

# Notes what the other steps hold. With no argument, it takes the nodes for idle.
read_held() {
    for node in $required $others; do eval "busy_$node=0 taken_$node=' '"; done
    [ $# != 0 ] && [ -z "$overlap" ] || return 0
    set +f && set -- "$_state"/held/* && set -f
    for file; do
        kill -0 "${file##*/}" 2> /dev/null || continue
        while read -r node cpus devices; do
            eval "busy_$node=\$((\${busy_$node:-0} + cpus)) taken_$node=\"\${taken_$node:-}\$devices \""
        done 2> /dev/null < "$file"
    done
}

# Sets $room to the number of tasks that node $1 has room for, and $free to its unused GPUs.
measure() {
    read -r _ _ cpus node_gpus < "$_state/nodes/$1"
    eval "busy=\$busy_$1 taken=\$taken_$1"
    free='' free_gpus=0 device=0
    while [ "$device" -lt "$node_gpus" ]; do
        case $taken in *" $device "*) ;; *) free="$free $device" free_gpus=$((free_gpus + 1)) ;; esac
        device=$((device + 1))
    done
    room=$(((cpus - busy) / ${cpus_per_task:-1}))
    [ -z "$overcommit" ] || room=$((busy < cpus ? tasks : 0))
    [ -n "$exact" ] || [ "$busy" = 0 ] || room=0
    [ "$free_gpus" -ge "${gpus_per_node:-0}" ] || room=0
    [ "${gpus_per_task:-0}" = 0 ] || room=$((free_gpus / gpus_per_task < room ? free_gpus / gpus_per_task : room))
    room=$((${tasks_per_node:-$room} < room ? ${tasks_per_node:-$room} : room))
}

# Sets $chosen and each count_NODE, or fails if the step does not fit.
fit() {
    picked=' ' count=0
    set -- $required
    candidates="$required $others"
    [ $# -lt "$nodes" ] || candidates=$required
    for node in $candidates; do
        measure "$node" && eval "room_$node=$room count_$node=0"
    done
    if [ $# -lt "$nodes" ]; then
        for node; do
            [ "$((room_$node))" != 0 ] || return
            picked="$picked$node " count=$((count + 1))
        done
    fi
    for least in "$(((tasks + nodes - 1) / nodes))" 1; do
        for node in $candidates; do
            case $picked in *" $node "*) continue ;; esac
            [ "$count" -lt "$nodes" ] && [ "$((room_$node))" -ge "$least" ] || continue
            picked="$picked$node " count=$((count + 1))
        done
    done
    [ "$count" -ge "$min_nodes" ] || return
    chosen='' node=0
    while [ "$node" -lt "$_nodes" ]; do
        case $picked in *" $node "*) chosen="$chosen $node" ;; esac
        node=$((node + 1))
    done
    # Tasks are dealt out in turn. These ranks stand if the order is cyclic.
    rank=0
    for node in $chosen; do eval "ranks_$node=''"; done
    while [ "$rank" -lt "$tasks" ]; do
        before=$rank
        for node in $chosen; do
            [ "$rank" -lt "$tasks" ] && [ "$((count_$node))" -lt "$((room_$node))" ] || continue
            eval "count_$node=$((count_$node + 1)) ranks_$node=\"\$ranks_$node $rank\""
            rank=$((rank + 1))
        done
        [ "$rank" != "$before" ] || return
    done
}

# Prints this step's lines for held/, and sets each ranks_NODE, cpus_NODE and devices_NODE.
take() {
    rank=0
    for node in $chosen; do
        measure "$node"
        count=$((count_$node)) ranks='' devices=''
        [ -z "$exact" ] || [ "$((count * ${cpus_per_task:-1}))" -gt "$cpus" ] || cpus=$((count * ${cpus_per_task:-1}))
        wanted=$((${gpus_per_task:-0} ? ${gpus_per_task:-0} * count : ${gpus_per_node:-0}))
        for device in $free; do
            [ "$wanted" = 0 ] || devices="$devices $device" wanted=$((wanted ? wanted - 1 : 0))
        done
        while [ "$count" != 0 ]; do ranks="$ranks $rank" rank=$((rank + 1)) count=$((count - 1)); done
        [ "$order" = cyclic ] || eval "ranks_$node=\$ranks"
        eval "cpus_$node=$cpus devices_$node=\$devices"
        [ -n "$overlap" ] || echo "$node $cpus$devices"
    done
}

lock() {
    until (set -C && echo $$ > "$_state/lock") 2> /dev/null; do
        if read -r owner 2> /dev/null < "$_state/lock" && ! kill -0 "$owner" 2> /dev/null; then
            # The owner may have let go just before it ended.
            read -r again 2> /dev/null < "$_state/lock" && [ "$again" = "$owner" ] && rm -f "$_state/lock"
        fi
        sleep 0.05 2> /dev/null || sleep 1
    done
}

# Waits until the step fits beside the others, and sets $step to its id.
allocate() {
    size_step
    read_held
    if ! fit; then
        gpus_per_task='' gpus_per_node=''
        ! fit || refuse "Invalid generic resource (gres) specification"
        refuse "More processors requested than permitted"
    fi
    tries=0
    while lock && read_held now && ! fit; do
        rm "$_state/lock"
        tries=$((tries + 1))
        sleep "$((tries >= 10)).2" 2> /dev/null || sleep 1
    done
    take > "$_state/held/$$"
    step=0
    [ ! -e "$_state/next" ] || read -r step < "$_state/next"
    echo "$((step + 1))" > "$_state/next"
    rm "$_state/lock"
    [ "$tries" = 0 ] || [ -n "$quiet" ] || echo "srun: Step created for StepId=$job_id.$step" >&2
}
