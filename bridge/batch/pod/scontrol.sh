#!/bin/sh
# The one use of scontrol that needs no slurmctld: `scontrol show hostnames [LIST]`.

# shellcheck source=bridge/batch/pod/common.sh
. /slurm-bridge/common
case "${1:-} ${2:-}" in
'show hostname' | 'show hostnames') list=${3-$SLURM_JOB_NODELIST} ;;
'show hostname='* | 'show hostnames='*) list=${2#*=} ;;
*)
    echo "scontrol: error: \`scontrol $*\` cannot be honoured; a pod has only \`scontrol show hostnames\`." >&2
    exit 1
    ;;
esac
names=$(hostnames "$list") || {
    echo "scontrol: error: Invalid hostlist: $list" >&2
    exit 1
}
# Slurm's scontrol writes all at once, so `| head -n 1` never fails it, even under pipefail.
trap '' PIPE
[ -z "$names" ] || printf '%s\n' "$names" 2> /dev/null
exit 0
