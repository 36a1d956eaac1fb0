"""Prints what the lab would install, or fails with why it cannot run. Needs no virtualenv."""

import sys

from lab import host, install
from lab.shell import reporting

if __name__ == "__main__":
    with reporting():
        host.require()
        print("\n".join(install.plan(old_slurm="--old-slurm" in sys.argv)))
