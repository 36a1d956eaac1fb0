#!/bin/sh

attempt=1
until srun test $attempt -ge 3; do
    echo "attempt $attempt failed with $?"
    attempt=$((attempt + 1))
done
srun printenv SLURM_STEP_ID
