"""Prints what the lab would install, or fails with why it cannot run. Needs no virtualenv."""

import sys

from lab import host, install
from lab.shell import exit_on_error

if __name__ == "__main__":
    with exit_on_error():
        host.require()
        old_slurm, tests = ("--old-slurm" in sys.argv, "--tests" in sys.argv)
        extras = install.extras_for(old_slurm=old_slurm, tests=tests)
        print("\n".join(install.plan([install.INTERPRETER] if "--bench" in sys.argv else extras)))
