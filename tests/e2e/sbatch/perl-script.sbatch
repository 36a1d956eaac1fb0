#!/usr/bin/perl
#SBATCH --job-name=perl

print "$ENV{SLURM_JOB_NAME} says ", `srun -l echo hello`;
system("srun", "sh", "-c", "exit 2");
exit $? >> 8;
