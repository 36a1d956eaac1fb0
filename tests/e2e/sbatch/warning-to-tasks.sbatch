#!/bin/bash
#SBATCH --time=2
#SBATCH --signal=USR2@110

srun bash -c 'trap "echo the task saves a checkpoint; exit 0" USR2; sleep 100 & wait; exit 1'
echo "the script goes on after $?"
