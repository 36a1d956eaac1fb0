"""The work behind the commands that people run. Slurm adds to their answers, if it is reached."""
