#!/bin/bash
#SBATCH --nodes=2

srun sh -c 'exit $((3 + 4 * SLURM_PROCID))'
echo "the later is worse: $?"
srun sh -c 'exit $((9 - 9 * SLURM_PROCID))'
echo "the first is worse: $?"
srun sh -c '[ $SLURM_PROCID = 0 ] || kill -KILL $$'
echo "killed: $?"
srun no-such-program
echo "not found: $?"
srun sh -c 'exit $((5 * SLURM_PROCID))'
