"""The Python that the benchmarks run the bridge on: like the image's, whatever the host has.

A host's own may have been built without optimisations, as pyenv's are, and be a sixth slower.
"""

import functools
import tomllib
from pathlib import Path

from lab import install
from lab.shell import run

ROOT = Path(__file__).parent.parent


@functools.cache
def python() -> Path:
    """A Python that has only the bridge's pinned run-time packages. Run it in ROOT."""
    program = install.INTERPRETER.path / "bin/python"
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = f"--constraint={ROOT / 'requirements.txt'}"
    run([program, "-m", "pip", "install", "--no-compile", pins, *needed], timeout=900)
    # An image has its modules compiled, so the first case must not pay for that.
    modules = "bridge.app, bridge.cli, bridge.config_file, bridge.observe.logs"
    run(["env", f"--chdir={ROOT}", program, "-c", f"import {modules}"], timeout=120)
    return program
