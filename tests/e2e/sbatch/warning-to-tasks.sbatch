#!/bin/bash
#SBATCH --time=3
#SBATCH --signal=USR2@140

srun bash -c 'trap "echo the task saves a checkpoint; exit 0" USR2; sleep 170 & wait; exit 1'
echo "the script goes on after $?"
