"""Checks an installation, and says how to fix each problem. checks.py runs the checks."""
