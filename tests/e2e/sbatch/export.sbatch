#!/bin/bash
#SBATCH --nodes=2

export KEPT="it's \"quoted\" \$HOME \\
on two lines" OTHER=2 name=mine rank=mine step=mine
show='[ $SLURM_PROCID = 0 ] || echo "${KEPT-no}|${OTHER-no}|${NEW-no}|$name$rank$step|$SLURM_NTASKS"'
srun /bin/sh -c "$show"
srun --export=NONE /bin/sh -c "$show"
srun --export=OTHER,NEW=3 /bin/sh -c "$show"
srun --export=ALL,OTHER=4 /bin/sh -c "$show"
srun -N1 -r1 printf '[%s]' '' 'two words' "it's" '$(id)' '*' $'a\nb' é -n
echo
