"""Keeps each node's taint, registration and drain consistent between Kubernetes and Slurm."""
