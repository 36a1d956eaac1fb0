#!/bin/bash
#SBATCH --ntasks=2
#SBATCH --nodes=1

seq 5 | xargs -P 4 -I {} srun -Q --exact -n1 -c1 sh -c 'echo $(({} * {}))' | sort -n
