"""Jobs that stand in Slurm for the room that other schedulers' pods take."""
