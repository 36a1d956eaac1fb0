#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2

show() {
    echo "srun $*"
    srun "$@" sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME $SLURM_GTIDS \
        $SLURM_NTASKS $SLURM_NNODES $SLURM_STEP_TASKS_PER_NODE $SLURM_CPUS_ON_NODE' | sort
}
show
show -n2
show -n 3
show -m cyclic
show -N2 --ntasks-per-node=1
show --ntasks-per-node=1
show -c2 -n2
show --exact --ntasks 2
show -O -n5
for options in -n5 -N3 -c2 '-N1 -n3' '-w nowhere' '-n x'; do
    srun $options true
    echo "srun $options: $?"
done
