"""Keeps a cache of our jobs up to date by polling, since Slurm has no watch."""
