"""Placeholder jobs that account in Slurm for the resources of other schedulers' pods."""
