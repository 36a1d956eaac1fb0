"""A Kubernetes scheduler that lets Slurm decide where and when pods run."""
