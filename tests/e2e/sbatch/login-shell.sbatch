#!/bin/bash -l

srun echo "a login shell finds srun"
PATH=/usr/bin:/bin
/usr/bin/srun echo "and so does a full path"
echo "${SLURM_NTASKS:-no task count} $SLURM_TASKS_PER_NODE $SLURM_JOB_NUM_NODES"
