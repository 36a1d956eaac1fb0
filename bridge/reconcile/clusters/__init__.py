"""Several clusters under one bridge.

Each cluster has the whole lifecycle to itself, and sees the pods and nodes as if it were the only
one. This package decides what each of them sees, and merges what they write to a pod.
"""
