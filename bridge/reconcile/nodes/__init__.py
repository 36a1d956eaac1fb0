"""Keeps each node the same on both sides: its taint, its registration and its drain."""
