#!/bin/bash
#SBATCH --array=1-3

printf '%s\n' sample_a.fastq 'sample b.fastq' sample_c.fastq > /tmp/files.$SLURM_JOB_ID
file=$(sed -n "${SLURM_ARRAY_TASK_ID}p" /tmp/files.$SLURM_JOB_ID)
srun echo "task $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT aligns ${file%.fastq}"
