"""Holds back the pods of a script with --begin or --dependency, by a scheduling gate."""
