"""Converts an sbatch script to Kubernetes objects. It does no I/O, and raises InputError."""
