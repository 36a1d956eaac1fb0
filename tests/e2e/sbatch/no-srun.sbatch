#!/bin/bash
#SBATCH --nodes=2

echo "this is printed once, for $SLURM_JOB_NUM_NODES nodes"
exit 3
