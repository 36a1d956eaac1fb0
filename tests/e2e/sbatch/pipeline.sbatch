#!/bin/bash
#SBATCH --ntasks=1

set -o pipefail
seq 1000 | srun --overlap grep 7 | srun --overlap sort -rn | srun --overlap sed -n 1,3p
srun sh -c 'echo partial; exit 4' | tee /dev/null
echo "${PIPESTATUS[@]}"
lines=$(srun cat <<< $'x\ny' | wc -l)
echo "$lines lines"
