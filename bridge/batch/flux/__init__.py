"""Reads Flux's jobspecs and batch scripts, and restates them as sbatch directives."""
