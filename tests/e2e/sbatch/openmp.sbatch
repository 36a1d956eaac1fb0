#!/bin/bash
#SBATCH --cpus-per-task=2

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
ulimit -S -n 500
srun --cpu-bind=none bash -c 'echo $OMP_NUM_THREADS $SLURM_CPUS_PER_TASK $SLURM_NTASKS $(ulimit -n)'
srun -n2 -c1 printenv SLURM_PROCID | sort
