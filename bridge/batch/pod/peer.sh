# shellcheck shell=sh disable=SC2154
# One end of a connection between two of a job's pods. nc runs it on the socket.
#
# Each pod but the first makes up a key, and obeys only requests that begin with it. It tells the
# key to the first pod alone, which it finds by its name in cluster DNS. The first pod believes a
# key only once the pod that has the node's name in DNS has accepted it. So no key is stored in the
# cluster, and nobody else can start a task, or pose as a node to be sent one.

# shellcheck source=bridge/batch/pod/common.sh
. /slurm-bridge/common
trap '' HUP TERM
set -f
REQUEST_BYTES=80

# busybox's cat would splice, and lock a pipe against its reader while the socket is idle.
copy() { "$_tools/dd" bs=65536; }

if [ "$1" = call ]; then
    printf "%-${REQUEST_BYTES}s" "$request"
    read -r reply && [ "$reply" = accepted ] || exit
    case $request in
    *' join '*) # so that no firewall takes the connection for dead
        while sleep 60 && echo; do :; done 2> /dev/null 7<&- 8>&- &
        read -r reply && echo "$reply" >&8
        kill -KILL $!
        exit 0
        ;;
    *' start '* | *' write '*) copy <&7 ;;
    esac
    case $request in *' write '*) ;; *) copy >&8 ;; esac
    exit 0
fi

exec 2> /dev/null
# shellcheck disable=SC2046
set -- $("$_tools/timeout" -s KILL 30 "$_tools/dd" bs=1 count="$REQUEST_BYTES")
key=${1:-} request=${2:-} number=${3:-}
case $key in '' | *[!0-9a-f-]*) exit ;; esac
case $number in '' | 0?* | *[!0-9]* | ??????????*) exit ;; esac

if [ "$_rank" = 0 ]; then
    [ "$request" = join ] && [ "$number" -gt 0 ] && [ "$number" -lt "$_nodes" ] || exit
    about=$(call "$_job-$number.$_job" "$key describe 0" < /dev/null) && [ -n "$about" ] || exit
    echo accepted
    # The launcher holds this pipe open until the script has ended.
    exec 3< "$_state/running"
    echo "$key $about" > "$_state/node.$$" && mv "$_state/node.$$" "$_state/nodes/$number"
    read -r _ <&3
    echo "end $(cat "$_state/result")"
    cat > /dev/null
    rm "$_state/nodes/$number"
    exit
fi

read -r own < "$_state/key" && [ "$key" = "$own" ] || exit
echo accepted
step=$_state/steps/$number
case $request in
describe) echo "$SRUN_POD_IP $_cpus $_gpus" ;;
start)
    prepare_step "$number" || exit
    "$_tools/head" -c "$(($4 + $5))" > "$step/whole"
    [ "$("$_tools/wc" -c < "$step/whole")" = "$(($4 + $5))" ] || exit
    "$_tools/head" -c "$4" "$step/whole" > "$step/request"
    # A name with no value stands for this pod's own value.
    # shellcheck disable=SC2016
    "$_tools/tail" -c "$5" "$step/whole" |
        "$_tools/awk" -F = 'NR == FNR { own[$1] = $0; next } /=/ { print } $0 in own { print own[$0] }' \
            "$_state/environment" - > "$step/environment"
    echo "start $number" > "$_state/orders"
    copy < "$step/events"
    ;;
read) prepare_step "$number" && copy < "$step/$4" ;;
write) prepare_step "$number" && copy > "$step/in" ;;
signal) prepare_step "$number" && signal_step "$number" "$4" ;;
esac
