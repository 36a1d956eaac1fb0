#!/bin/bash
#SBATCH --nodes=2

srun -K sh -c '[ $SLURM_PROCID = 1 ] || { sleep 1; exit 3; }; sleep 200; echo survived'
echo "with -K: $(($? > 0))"
srun --wait=1 sh -c '[ $SLURM_PROCID = 1 ] || { sleep 200; echo survived; }'
echo "with --wait: $(($? > 0))"
srun sh -c '[ $SLURM_PROCID = 0 ] || exit 3; sleep 1; echo survived'
echo "with neither: $?"
