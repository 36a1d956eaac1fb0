"""`python -m bridge`."""

from bridge.cli import main

main(prog_name="slurm-bridge")
