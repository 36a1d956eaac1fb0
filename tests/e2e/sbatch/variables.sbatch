#!/bin/bash
#SBATCH --job-name=variables
#SBATCH --nodes=2
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=1
#SBATCH --time=9
#SBATCH --partition=slurm-bridge

# These have other values in each job, or describe Slurm's own daemons and defaults.
varying='JOB_?ID|_TIME|_PID|_HOST|_IPADDR|SUBMIT_DIR'
absent='SLURM_(CONF|CLUSTER_NAME|OOM_KILL_STEP|JOB_(ACCOUNT|QOS|GROUP|EXCLUSIVE|OVERSUBSCRIBE|SLUID)|.*_PORT)=|DEBUG|STEP_?ID=-5'
export varying absent
show() {
    env | grep ^SLURM | grep -Ev "$absent" | sed -E "s/(.*($varying))=.+/\1 is set/" | sort
}
export -f show
show
echo "$ENVIRONMENT $TMPDIR $((SLURM_JOB_END_TIME - SLURM_JOB_START_TIME > 400))"
srun bash -c '[ $SLURM_PROCID = 0 ] || show'
