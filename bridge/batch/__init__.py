"""Converts a batch script or a Flux jobspec to Kubernetes objects.

It does no I/O, and raises InputError.
"""
