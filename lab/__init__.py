"""Real Slurm and real Kubernetes in private namespaces on one machine."""
