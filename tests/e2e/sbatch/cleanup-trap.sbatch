#!/bin/bash
#SBATCH --job-name=cleanup

set -euo pipefail
scratch=$(mktemp -d "$TMPDIR/job.XXXXXX")
trap 'status=$?; srun rm -r "$scratch"; echo "cleaned up after $status"' EXIT
srun touch "$scratch/result"
ls "$scratch"
srun sh -c 'exit 6'
echo "not reached"
