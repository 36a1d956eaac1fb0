"""Limits on how many jobs may be requested, and the queues of groups that wait under them."""
