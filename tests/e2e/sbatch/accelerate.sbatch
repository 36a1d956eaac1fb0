#!/bin/bash
#SBATCH --job-name=finetune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=10

set -eo pipefail
accelerate() { echo "accelerate $*"; }
export -f accelerate
head_node=$(scontrol show hostnames $SLURM_JOB_NODELIST | head -n 1)
LAUNCHER="accelerate launch \
    --num_machines $SLURM_NNODES --machine_rank \$SLURM_PROCID \
    --main_process_ip $head_node --role \$SLURMD_NODENAME:"
SRUN_ARGS=" \
    --wait=60 \
    --kill-on-bad-exit=1 \
    "
clear 2> /dev/null > /dev/null || true; srun $SRUN_ARGS bash -c "$LAUNCHER train.py --lr 3e-4" 2>&1 | tee /tmp/log.$SLURM_JOB_ID > /dev/null
sort /tmp/log.$SLURM_JOB_ID
