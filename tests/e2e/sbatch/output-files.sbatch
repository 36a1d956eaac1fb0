#!/bin/bash
#SBATCH --ntasks=2
#SBATCH --nodes=1
#SBATCH --job-name=files

cd "$(mktemp -d)"
srun -o 'out.%x.%2t' -e 'err.%s.%t' sh -c 'echo out $SLURM_PROCID; echo err >&2'
srun -n1 --output=log sh -c 'echo both >&2'
srun -n1 --output=log --open-mode=append echo again
grep -r . | sort
