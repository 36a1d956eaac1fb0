"""Prints what the lab would install, or fails with why it cannot run. Needs no virtualenv."""

import sys
from collections.abc import Sequence

from lab import host, install
from lab.python_images import IMAGES
from lab.shell import exit_on_error


def _extras(words: Sequence[str]) -> Sequence[install.Component]:
    if "--bench" in words:
        return [install.INTERPRETER]
    if "--clients" in words:
        layers = [layer for image in IMAGES.values() for layer in image.layers]
        return [install.COREDNS, install.TOOLS, install.PYTHON, *layers]
    if "load" in words and words[-1] in IMAGES:
        return IMAGES[words[-1]].layers
    return install.extras_for(
        old_slurm="--old-slurm" in words or "--old-west" in words,
        tests="--tests" in words,
        two_nodes="--two-nodes" in words,
    )


if __name__ == "__main__":
    with exit_on_error():
        host.require()
        print("\n".join(install.plan(_extras(sys.argv))))
