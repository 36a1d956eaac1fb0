"""A group's life, from its first pod to the release of its job.

reconciler.py takes a group's key from the queue. snapshotter.py reads the caches into a Snapshot,
state.py derives the group's state from that, and the state's module in steps/ returns actions.
executor.py carries them out. Everything between the snapshot and the actions is pure.
"""
