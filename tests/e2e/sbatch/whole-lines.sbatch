#!/bin/bash
#SBATCH --nodes=2

srun sh -c 'for i in $(seq 200); do printf "task "; printf $SLURM_PROCID; echo " writes"; done' | sort | uniq -c
srun printf x; echo
srun --label printf x | sort
