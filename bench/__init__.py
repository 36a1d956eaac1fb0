"""Benchmarks. They run in a lab, and are no part of the wheel."""
