"""The logic of the users' commands. Most work without Slurm, and show more if it is reachable."""
