"""What the lab needs from the machine, and where it keeps its files."""

import os
import platform
import shutil
from pathlib import Path

from lab.shell import LabError, run

CACHE = Path(os.environ.get("LAB_CACHE", "/var/cache/slurm-bridge-lab"))
HOME = Path(os.environ.get("LAB_HOME", "/var/lib/slurm-bridge-lab"))

UNSHARE = (
    "unshare", "--net", "--mount", "--pid", "--uts", "--ipc",
    "--fork", "--kill-child", "--propagation", "private",
)  # fmt: skip

WITHOUT_LAB = (
    "Without the lab you can still run `scripts/test --unit` (linters and unit tests), and the\n"
    "e2e tests against a cluster of your own: see CONTRIBUTING.md."
)


def unsupported_reason() -> str | None:
    """Say why this machine cannot host the lab, if it cannot."""
    if platform.system() != "Linux":
        return f"it needs Linux, and this is {platform.system()}"
    if os.geteuid() != 0:
        return "it needs root; run the same command through sudo"
    for tool, package in (("unshare", "util-linux"), ("nsenter", "util-linux"), ("mount", "mount")):
        if not shutil.which(tool):
            return f"it needs `{tool}`, from the package {package}"
    if not shutil.which("apt-get"):
        return "it needs Debian or Ubuntu, for apt"
    try:
        run([*UNSHARE, "--mount-proc", "true"], timeout=10)
    except LabError:
        return "it may not create namespaces here; a container needs --privileged"
    return None


def require() -> None:
    if reason := unsupported_reason():
        raise LabError(f"This machine cannot host the lab: {reason}.\n{WITHOUT_LAB}")
