#!/bin/sh
#SBATCH --nodes=2

cat > /tmp/stage.$SLURM_JOB_ID <<'INNER'
#!/bin/sh
cd /usr && umask 027
srun sh -c 'echo "$0 $SLURM_STEP_ID $PWD $(umask)"' "$1"
INNER
for stage in prepare train; do sh /tmp/stage.$SLURM_JOB_ID $stage; done
srun -D /etc pwd
srun sh -c 'echo to stderr >&2' 2>&1 > /dev/null | sed 's/^/caught: /'
