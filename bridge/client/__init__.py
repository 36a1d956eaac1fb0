"""The work behind the commands that people run. Slurm adds to their answers, where it is reached."""
