"""An image like Debian's slim one: dash, bash and coreutils, but no nc and no busybox."""

from pathlib import Path

from lab import image, install
from lab.shell import run

NAME = "localhost/shell:lab"
USER = 2001

# No package has been configured, so these stand in for what their scripts would have made.
_FILES: dict[str, str | image.Link] = {
    "etc/passwd": f"root:x:0:0::/root:/bin/sh\nalice:x:{USER}:{USER}::/tmp:/bin/sh\n",
    "etc/nsswitch.conf": "hosts: files dns\n",
    "etc/profile": "PATH=/usr/local/bin:/usr/bin:/bin\n",
    "usr/bin/awk": image.Link("mawk"),
    "usr/share/modules/modulefiles/solver/1.0": "#%Module\nsetenv SOLVER_HOME /opt/solver\n",
}


def write(target: Path) -> None:
    root, files = target.with_suffix(".root"), target.with_suffix(".files")
    unused = (f"--exclude=./usr/share/{each}" for each in ("doc", "info", "locale", "man"))
    run(["tar", "--create", "--file", root, *unused, "-C", install.SHELLS.path, "."])
    image.write_layer(_FILES, files)
    image.write(NAME, [root, files], {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]}, target)
    root.unlink()
    files.unlink()
