#!/bin/bash
# A Slurm Prolog for hybrid nodes. It delays a new job while the node still has a pod whose own
# Slurm job has ended. It always exits with 0, so it never drains a node. See docs/reliability.md.

bridge=${BRIDGE:-slurm-bridge.example.org:8080} # HOST:PORT, or several separated by spaces
limit=${LIMIT:-120}                             # seconds; must exceed the longest grace period

# Asks one replica whether this node is clear. Prints the HTTP status, if there is a reply.
ask() {
    # shellcheck disable=SC2016
    /usr/bin/timeout 5 /bin/bash -c '
        exec 3<>"/dev/tcp/${1%:*}/${1##*:}" &&
            printf "GET /nodes/%s/clear HTTP/1.0\r\n\r\n" "$2" >&3 &&
            read -r _ status _ <&3 && echo "$status"' - "$1" "$SLURMD_NODENAME" 2>/dev/null
}

unsure=0
while ((SECONDS < limit)); do
    answers=
    for address in $bridge; do answers+=" $(ask "$address")"; done
    case $answers in
    *200*) exit 0 ;;
    *409*) unsure=0 ;;
    *503*) ((++unsure < 40)) || exit 0 ;; # A standby replied. The next try may reach the leader.
    *) exit 0 ;;
    esac
    /bin/sleep 0.25
done
exit 0
