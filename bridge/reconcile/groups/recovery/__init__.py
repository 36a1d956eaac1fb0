"""What happens when Slurm loses a job whose pods still run."""
