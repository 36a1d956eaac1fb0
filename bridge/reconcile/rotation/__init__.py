"""Replaces a controller's replicas one at a time, ahead of their jobs' time limits."""
