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
hostnames "$list" || {
    echo "scontrol: error: Invalid hostlist: $list" >&2
    exit 1
}
