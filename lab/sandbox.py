"""The Linux namespaces of one lab, and how to run commands in them."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lab.host import UNSHARE
from lab.shell import LabError, run, wait_for

HOSTNAME = "lab"
ADDRESS = "10.200.0.1"  # exists only in the lab's own network namespace
SERVICES = "10.202.0.0/16"  # likewise
API_SERVICE = "10.202.0.1"  # where pods look for the API server
INSIDE = Path("/run/lab")  # the lab's directory, as its daemons see it
ROOT = INSIDE / "root"  # the Debian root that has Slurm; in there, the lab's directory is /lab

_CLONE_NEWNET = 0x40000000
_PATH = f"{INSIDE}/kubernetes/bin:{INSIDE}/runtime/usr/bin:{INSIDE}/runtime/usr/sbin"


def process_identity(proc: Path, pid: int) -> str | None:
    """A live process's id and start time, which together survive the reuse of ids."""
    try:
        fields = (proc / str(pid) / "stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    exited = fields[0] == "Z" and fields[17] == "1"  # a zombie's other threads may linger
    return None if exited else f"{pid} {fields[19]}"


def in_root(*command: str | Path, user: str = "root", root: Path = ROOT) -> list[str]:
    """Wrap a command so that it runs in the Debian root."""
    return ["chroot", f"--userspec={user}:{user}", str(root), *map(str, command)]


class Sandbox:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._unshare: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        """The host's id for the lab's process 1, while it lives."""
        try:
            saved = (self.directory / "init.pid").read_text()
        except OSError:
            return None
        pid = int(saved.split()[0])
        return pid if process_identity(Path("/proc"), pid) == saved else None

    def _live_pid(self) -> int:
        if (pid := self.pid) is None:
            raise LabError(f"the lab `{self.directory.name}` is not up; try `scripts/lab up`")
        return pid

    @property
    def proc(self) -> Path:
        """The lab's own /proc."""
        return Path(f"/proc/{self._live_pid()}/root/proc")

    def create(self, slurm_root: Path, *, tied: bool) -> None:
        """Make the namespaces. Tied ones end with this process."""
        self.destroy()
        self.directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory.mkdir()
        for name in (".", "etc", "log", "pid", "bin"):
            (self.directory / name).mkdir(exist_ok=True)
            (self.directory / name).chmod(0o755)
        log = self.directory / "log/init.log"
        lifetime = "tied" if tied else "detached"
        with log.open("w") as output:
            self._unshare = unshare = subprocess.Popen(
                [*UNSHARE, sys.executable, "-m", "lab.init", self.directory, slurm_root, lifetime],
                cwd=Path(__file__).parent.parent,
                stdin=subprocess.PIPE if tied else subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        ready = self.directory / "ready"
        wait_for("the namespaces", lambda: ready.exists() or unshare.poll() is not None, 30)
        if not ready.exists():
            raise LabError(f"cannot make the lab's namespaces:\n{log.read_text()[-2000:]}")
        child = int(ready.read_text())
        (self.directory / "init.pid").write_text(process_identity(Path("/proc"), child) or "0")

    def destroy(self) -> None:
        """End every process of the lab, and delete its files."""
        if (pid := self.pid) is not None:
            os.kill(pid, signal.SIGKILL)
            wait_for("the lab's processes to end", lambda: self.pid is None)
        if self._unshare:
            self._unshare.kill()
            self._unshare.communicate(timeout=30)
            self._unshare = None
        if self.directory.exists():
            shutil.rmtree(self.directory)

    def spawn(self, command: Sequence[str | Path], env: Mapping[str, str], log: Path) -> None:
        """Start a program of the host's that uses the lab's network, and ends with the lab."""
        nsenter = ["nsenter", f"--target={self._live_pid()}", "--net", "--pid"]
        script = 'log=$1; shift; setsid "$@" </dev/null >"$log" 2>&1 &'
        run([*nsenter, "sh", "-c", script, "sh", log, *command], env=env)

    def enter(self, command: Sequence[str | Path]) -> list[str]:
        """Wrap a command to run in all of the lab's namespaces, with a clean environment."""
        nsenter = [
            "nsenter",
            f"--target={self._live_pid()}",
            "--net",
            "--mount",
            "--pid",
            "--uts",
            "--ipc",
        ]
        environment = [f"PATH={_PATH}:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/tmp", "LANG=C.UTF-8"]
        return [*nsenter, "env", "-i", *environment, *map(str, command)]

    def run(self, *command: str | Path, timeout: float = 60, stdin: str = "") -> str:
        return run(self.enter(command), timeout=timeout, stdin=stdin)

    @contextlib.contextmanager
    def network(self) -> Iterator[None]:
        """Put this thread, and whatever it starts meanwhile, on the lab's network."""
        with (
            Path("/proc/thread-self/ns/net").open("rb") as before,
            Path(f"/proc/{self._live_pid()}/ns/net").open("rb") as inside,
        ):
            set_network(inside.fileno())
            try:
                yield
            finally:
                set_network(before.fileno())


def set_network(descriptor: int) -> None:
    # os.setns arrives in Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
        raise LabError(f"cannot enter the lab's network: {os.strerror(ctypes.get_errno())}")
