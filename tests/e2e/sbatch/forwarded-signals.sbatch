#!/bin/bash
#SBATCH --nodes=2

log=/tmp/signals.$SLURM_JOB_ID
for signal in USR1 TERM; do
    : > $log
    srun bash -c 'trap "echo $SLURM_PROCID saves a checkpoint; exit 4" USR1 TERM; echo up; sleep 200 & wait' >> $log &
    until [ "$(grep -c up $log)" = 2 ]; do sleep 0.2; done
    kill -$signal $!
    wait $!
    echo "$signal: $?"
    sort $log
done
