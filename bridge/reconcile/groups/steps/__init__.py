"""One pure step for each state in state.py. A step takes a snapshot and returns actions."""
