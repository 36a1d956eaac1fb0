#!/bin/bash
#SBATCH --nodes=2
#SBATCH --tasks-per-node=1

nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
nodes_array=($nodes)
echo "the script runs once, on $SLURMD_NODENAME of ${#nodes_array[@]}"
for ((i = SLURM_JOB_NUM_NODES - 1; i >= 0; i--)); do
    srun --nodes=1 --ntasks=1 -w "${nodes_array[$i]}" printenv SLURMD_NODENAME SLURM_NODEID SLURM_STEP_NODELIST
done
srun -N1 -n1 --exclude="${nodes_array[0]}" printenv SLURMD_NODENAME
srun -N1 -n1 --relative=1 printenv SLURMD_NODENAME
