"""Reads and changes Slurm's nodes and partitions."""
