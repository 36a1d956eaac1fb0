"""What this process keeps of the watches, beyond the objects themselves. Snapshots read these."""
