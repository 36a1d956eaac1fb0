#!/bin/bash
#SBATCH --time=3
#SBATCH --signal=B:USR1@140

trap 'echo "time is nearly up"; kill $!; exit 12' USR1
sleep 170 &
wait
echo "no warning came"
