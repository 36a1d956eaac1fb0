#!/bin/bash
#SBATCH --nodes=2

printf 'one\ntwo\n' | srun -l cat | sort
seq 50000 | srun -N1 -r1 gzip | gunzip | cksum
printf 'a\nb\n' | while read -r item; do srun --input=none echo "$item"; done
srun -N1 -r1 yes | head -n 1
