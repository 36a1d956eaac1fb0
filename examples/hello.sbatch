#!/bin/sh
#SBATCH --job-name=hello
#SBATCH --time=5
#SBATCH --mem=64M
#SBATCH --array=1-3

echo "Task $SLURM_ARRAY_TASK_ID runs on $SLURM_TOPOLOGY_ADDR as Slurm job $SLURM_JOB_ID"
