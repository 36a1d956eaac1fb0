"""Fills the cache with the programs that the lab runs. No daemon is installed on the host."""

import asyncio
import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from lab.host import CACHE
from lab.shell import LabError, run

USERS = {"alice": 2001, "bob": 2002, "restd": 2003}
TIME_LIMIT = 900


@dataclass(frozen=True)
class Component:
    name: str
    summary: str
    packages: tuple[str, ...]
    build: Callable[["Component", Path], None]
    gigabytes: float = 0  # only for the layers of images

    @property
    def path(self) -> Path:
        """Named after its packages, so that checkouts with other lists can share the cache."""
        digest = hashlib.sha256(" ".join(self.packages).encode()).hexdigest()
        return CACHE / f"{self.name}-{digest[:8]}"

    @property
    def stamp(self) -> Path:
        return self.path.with_suffix(".done")


def mmdebstrap(suite: str, target: Path, packages: tuple[str, ...], *options: str) -> None:
    """Use the host's own Debian mirror and apt settings, or else mmdebstrap's default."""
    sources = run(["apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)"]).splitlines()
    mirrors = [line.split()[1] for line in sources if line.startswith("Debian ")]
    settings = [
        f"--aptopt={line}"
        for line in run(["apt-config", "dump"]).splitlines()
        if line.startswith(("Acquire::Check-", "Acquire::http"))
    ]
    # Its own mount namespace, so that an interrupted run leaves no /dev bound in the cache.
    private = ["unshare", "--mount", "--propagation", "private"]
    include = f"--include={','.join(packages)}"
    run(
        [*private, "mmdebstrap", *options, *settings, include, suite, target, *mirrors[:1]],
        timeout=TIME_LIMIT,
    )


def _build_slurm(suite: str, component: Component, target: Path) -> None:
    options = (
        "--variant=apt",
        "--dpkgopt=force-unsafe-io",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
    )
    mmdebstrap(suite, target, component.packages, *options)
    for user, uid in USERS.items():
        run(["chroot", target, "/usr/sbin/useradd", "--uid", str(uid), "--user-group", user])
    (target / "etc/resolv.conf").unlink(missing_ok=True)
    (target / "etc/resolv.conf").write_text("")
    (target / "etc/hosts").write_text("127.0.0.1 localhost lab\n")
    (target / "lab").mkdir()


def _unpack(component: Component, target: Path) -> None:
    # Bookworm's containerd still has `disable_cgroup`, and runs on any newer host's glibc.
    mmdebstrap("bookworm", target, component.packages, "--variant=extract")


def _build_conda(component: Component, target: Path) -> None:
    import rattler

    async def fetch() -> None:
        async with asyncio.timeout(TIME_LIMIT):
            records = await rattler.solve(
                ["conda-forge"],
                component.packages,
                gateway=rattler.Gateway(cache_dir=downloads),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, target, cache_dir=downloads, show_progress=False)

    downloads = CACHE / f"downloads-{component.name}"
    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors share no base class
        raise LabError(f"cannot install {component.name} from conda-forge: {error}") from error
    shutil.rmtree(downloads)


SLURM = Component(
    "slurm",
    "Slurm, munge, MariaDB and etcd: a Debian forky root",
    (
        "slurmctld", "slurmd", "slurmrestd", "slurmdbd", "slurm-client", "slurm-wlm-jwt-plugin",
        "slurm-wlm-mysql-plugin", "munge", "etcd-server", "mariadb-server", "iproute2", "openssl",
    ),
    functools.partial(_build_slurm, "forky"),
)  # fmt: skip
OLD_SLURM = Component(
    "old-slurm",
    "Slurm 24.11, from before external jobs: a Debian trixie root",
    SLURM.packages,
    functools.partial(_build_slurm, "trixie"),
)
RUNTIME = Component(
    "runtime",
    "containerd, runc, CNI plugins, busybox and libmariadb: unpacked from Debian bookworm",
    ("containerd", "runc", "containernetworking-plugins", "busybox-static", "libmariadb3"),
    _unpack,
)
KUBERNETES = Component(
    "kubernetes",
    "Kubernetes servers, kubelet and kubectl: from conda-forge",
    tuple(f"kubernetes-{role} ==1.34.3" for role in ("server", "node", "client")),
    _build_conda,
)
TOOLS = Component(
    "tools",
    "helm, buildah and shellcheck: from conda-forge",
    # A later buildah needs netavark, even for a build with no network.
    ("kubernetes-helm ==4.2.0", "buildah ==1.24.2", "shellcheck ==0.11.0"),
    _build_conda,
)
PROMETHEUS = Component(
    "prometheus", "Prometheus and promtool: unpacked from Debian bookworm", ("prometheus",), _unpack
)
PYTHON = Component(
    "python",
    "Python, for a base image: unpacked from Debian bookworm",
    ("python3", "python3-pip", "dash"),
    _unpack,
)
SHELLS = Component(
    "shells",
    "Shells, basic programs and Environment Modules, for an image: unpacked from Debian bookworm",
    (
        "base-files", "bash", "coreutils", "dash", "environment-modules", "findutils", "grep",
        "gzip", "hostname", "libc-bin", "mawk", "perl-base", "sed",
    ),
    _unpack,
)  # fmt: skip
INTERPRETER = Component(
    "interpreter",
    "Python 3.13 and the bridge's packages, for the benchmarks: from conda-forge and with pip",
    ("python 3.13.*", "pip"),
    _build_conda,
)
COREDNS = Component("coredns", "CoreDNS: from conda-forge", ("coredns ==1.8.4",), _build_conda)


def extras_for(
    *, old_slurm: bool = False, tests: bool = False, two_nodes: bool = False
) -> Sequence[Component]:
    if tests:
        return (OLD_SLURM, TOOLS, PROMETHEUS, PYTHON, SHELLS, COREDNS)
    return (OLD_SLURM,) * old_slurm + (COREDNS,) * two_nodes


def _missing(extras: Sequence[Component]) -> list[Component]:
    components = {each.path: each for each in (SLURM, RUNTIME, KUBERNETES, *extras)}.values()
    return [component for component in components if not component.stamp.exists()]


def _build(component: Component) -> None:
    shutil.rmtree(component.path, ignore_errors=True)
    component.build(component, component.path)
    component.stamp.touch()


def _has_mmdebstrap() -> bool:
    keyring = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
    return bool(shutil.which("mmdebstrap")) and keyring.exists()


def plan(extras: Sequence[Component] = ()) -> list[str]:
    """What `install` would put where."""
    if not (components := _missing(extras)):
        return []
    size = 2.8 if TOOLS in extras else 2.0 if OLD_SLURM in extras else 1.7 if extras else 1.4
    size += sum({each.path: each.gigabytes for each in extras}.values())
    lines = [
        f"into {CACHE}, about {size:.1f} GB in all:",
        *(f"  {component.summary}" for component in components),
    ]
    if not _has_mmdebstrap():
        lines.append("on this machine, with apt: mmdebstrap and debian-archive-keyring")
    return lines


def _prepare_apt() -> None:
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    apt = ["apt-get", "-o", "DPkg::Lock::Timeout=120"]
    with contextlib.suppress(LabError):  # some other source of the host's may be out of reach
        run([*apt, "update"], timeout=300, env=env)
    if not _has_mmdebstrap():
        packages = ["mmdebstrap", "debian-archive-keyring"]
        run([*apt, "install", "--yes", "--no-install-recommends", *packages], timeout=300, env=env)


def install(report: Callable[[str], None], extras: Sequence[Component] = ()) -> None:
    """Install what is missing, side by side, and report progress."""
    if not _missing(extras):
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # cannot block for ever: each command times out
        components = _missing(extras)
        report("Installing the lab's programs")
        began = time.monotonic()
        _prepare_apt()
        with ThreadPoolExecutor() as pool:
            busy = {pool.submit(_build, component): component.name for component in components}
            while busy:
                finished, _ = wait(busy, timeout=10, return_when=FIRST_COMPLETED)
                clock = f"  {time.monotonic() - began:3.0f} s"
                for future in finished:
                    future.result()
                    report(f"{clock}  {busy.pop(future)} is installed")
                if not finished:
                    report(f"{clock}  still installing: {', '.join(busy.values())}")
