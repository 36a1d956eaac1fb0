"""Process 1 of a lab: makes its mounts and its network, then reaps children until it is killed.

Usage: python -m lab.init DIRECTORY SLURM_ROOT tied|detached
"""

import signal
import socket
import sys
from pathlib import Path

from lab import install
from lab.host import CACHE
from lab.sandbox import ADDRESS, API_SERVICE, HOSTNAME, INSIDE, ROOT
from lab.shell import run

# kubelet wants these values, and would write them to the host's kernel.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def _bind(source: Path, target: Path, options: str = "bind") -> None:
    if not target.exists():
        target.mkdir(parents=True)
    run(["mount", "--no-mtab", "-o", options, source, target])


def _tmpfs(target: Path) -> None:
    run(["mount", "--no-mtab", "-t", "tmpfs", "tmpfs", target])


def _mount(directory: Path, slurm_root: Path) -> None:
    _tmpfs(Path("/run"))
    _bind(directory, INSIDE)
    _bind(install.RUNTIME.path, INSIDE / "runtime", "bind,ro")
    _bind(install.KUBERNETES.path, INSIDE / "kubernetes", "bind,ro")
    _bind(CACHE, INSIDE / "cache", "bind,ro")  # for a second cluster's root
    _bind(slurm_root, ROOT, "bind,ro")
    _bind(INSIDE, ROOT / "lab")
    _bind(INSIDE / "etc", ROOT / "etc/slurm")
    for name in ("proc", "dev", "sys"):
        _bind(Path("/", name), ROOT / name, "rbind")
    for name in ("run", "tmp", "var/log"):
        _tmpfs(ROOT / name)
    # kubelet and the CNI plugins have some paths built in.
    for name in ("/var/lib", "/var/log"):
        _tmpfs(Path(name))
    for name, value in _SYSCTLS.items():
        stand_in = Path("/run", name.replace("/", "."))
        stand_in.write_text(f"{value}\n")
        _bind(stand_in, Path("/proc/sys", name))


def _connect() -> None:
    socket.sethostname(HOSTNAME)
    # Slurm resolves no name, 127.0.0.1 included, until there is an address besides loopback.
    script = f"""
        link set lo up
        link add lab0 type veth peer name lab1
        address add {ADDRESS}/24 dev lab0
        address add {API_SERVICE}/32 dev lab0
        link set lab0 up
        link set lab1 up
    """
    run(["chroot", ROOT, "/usr/sbin/ip", "-batch", "-"], stdin=script)


def main(directory: str, slurm_root: str, lifetime: str) -> None:
    outer_pid = Path("/proc/self").readlink().name  # /proc is still the host's
    run(["mount", "--no-mtab", "-t", "proc", "proc", "/proc"])
    _mount(Path(directory), Path(slurm_root))
    _connect()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    (INSIDE / "starting").write_text(outer_pid)
    (INSIDE / "starting").rename(INSIDE / "ready")
    if lifetime == "tied":
        sys.stdin.read()  # ends when the process that started the lab does, however it dies
    else:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
