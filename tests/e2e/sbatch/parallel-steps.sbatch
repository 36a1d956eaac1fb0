#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks=2

# Four steps share two CPUs. A step that found its node in use would fail to make the directory.
for input in a b c d; do
    srun -N1 -n1 --exclusive sh -c 'busy=/tmp/busy.$SLURM_JOB_ID.$SLURMD_NODENAME
        mkdir $busy && sleep 1 && rmdir $busy && echo "$0 is done"' $input > /tmp/$input.$SLURM_JOB_ID &
done
wait
cat /tmp/{a,b,c,d}.$SLURM_JOB_ID
