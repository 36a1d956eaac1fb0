#!/bin/bash
#SBATCH --time=2
#SBATCH --signal=B:USR1@115

trap 'echo "time is nearly up"; kill $!; exit 12' USR1
sleep 100 &
wait
echo "no warning came"
