"""Brings jobs, pods and taints into line: pure decisions, and thin executors."""
