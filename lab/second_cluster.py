"""A second Slurm cluster, which can be added to a running lab and removed again.

It has a Debian root of its own, so it shares no file with the first and can be of another version.
"""

import secrets
import shlex
import shutil
from pathlib import Path
from textwrap import dedent

from lab import probes
from lab.daemon import Daemon
from lab.install import Component
from lab.sandbox import ADDRESS, HOSTNAME, INSIDE, Sandbox, in_root
from lab.shell import LabError, wait_for
from lab.slurm import SlurmCluster

EAST, WEST = "east", "west"  # the bridge's names for the first cluster and for this one
WEST_NODE = "w1"

_ROOT = Path("/run", WEST)
_CONTROLLER_PORT, _REST_PORT, _SLURMD_PORT = 6917, 6920, 17101
_SLURM_CONF = f"""
    ClusterName={WEST}
    SlurmctldHost={HOSTNAME}(127.0.0.1)
    SlurmctldPort={_CONTROLLER_PORT}
    SlurmUser=slurm
    StateSaveLocation=/lab/slurm/state
    SlurmctldPidFile=/lab/slurm/slurmctld.pid
    SlurmdSpoolDir=/lab/slurm/spool
    SlurmdPidFile=/lab/slurm/slurmd.pid
    AuthAltTypes=auth/jwt
    AuthAltParameters=jwt_key=/etc/slurm/jwt.key
    SelectType=select/cons_tres
    SelectTypeParameters=CR_Core_Memory
    GresTypes=gpu
    MaxNodeCount=2000
    MpiDefault=none
    MailProg=/bin/true
    ProctrackType=proctrack/linuxproc
    TaskPlugin=task/none
    SlurmdParameters=config_overrides
    ReturnToService=2
    NodeName={WEST_NODE} NodeHostname={HOSTNAME} NodeAddr=127.0.0.1 Port={_SLURMD_PORT} \
CPUs=8 RealMemory=16000 Feature=slurm-bridge
    Nodeset=bridged Feature=slurm-bridge
    Nodeset=simulated Feature=simulated
    PartitionName=slurm-bridge Nodes=bridged Default=YES
    PartitionName=simulated Nodes=simulated
"""
_MOUNTS = f"""
    mkdir -p {_ROOT}
    mount --no-mtab -o bind,ro "$1" {_ROOT}
    mount --no-mtab --bind {INSIDE}/{WEST} {_ROOT}/lab
    mount --no-mtab --bind {INSIDE}/{WEST}/etc {_ROOT}/etc/slurm
    for name in proc dev sys; do mount --no-mtab --rbind /$name {_ROOT}/$name; done
    for name in run tmp var/log; do mount --no-mtab -t tmpfs tmpfs {_ROOT}/$name; done
"""
_OWNERS = """
    chmod 755 /lab /etc/slurm
    chmod 644 /etc/slurm/*
    chown slurm: /etc/slurm/jwt.key
    chmod 600 /etc/slurm/jwt.key
    install -d -o slurm /lab/slurm /lab/slurm/state /lab/slurm/spool
    install -d -o munge /run/munge
"""
# Jobs outlive their slurmd, so this goes by the root of each process in the lab.
_KILL = f"""
    pids=$(find /proc -mindepth 2 -maxdepth 2 -name root -lname {_ROOT} 2>/dev/null | cut -d/ -f3)
    [ -z "$pids" ] && echo none || kill -s KILL $pids
"""


class SecondCluster(SlurmCluster):
    url = f"http://127.0.0.1:{_REST_PORT}"
    url_for_pods = f"http://{ADDRESS}:{_REST_PORT}"
    _root = _ROOT

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self._directory = sandbox.directory / WEST
        self._wrapper = sandbox.directory / "bin" / WEST
        self.token_file = self._directory / "slurm.jwt"
        munged = ("munged", "--foreground", "--force", "--seed-file=/tmp/seed")
        slurmrestd = (
            "env", "SLURM_JWT=daemon",
            "SLURMRESTD_SECURITY=disable_unshare_sysv,disable_unshare_files",
            "slurmrestd", "-a", "rest_auth/jwt", "-s", "slurmctld", f"0.0.0.0:{_REST_PORT}",
        )  # fmt: skip
        self.daemons = tuple(  # in starting order
            Daemon(sandbox, f"{name}-{WEST}", in_root(*command, user=user, root=_ROOT), is_ready)
            for name, command, user, is_ready in (
                ("munged", munged, "munge", lambda: self.run("munge", "--no-input")),
                ("slurmctld", ("slurmctld", "-D", "-i"), "slurm", self._slurmctld_is_ready),
                ("slurmd", ("slurmd", "-D", "-N", WEST_NODE), "root", self._slurmd_is_ready),
                ("slurmrestd", slurmrestd, "restd", lambda: probes.listens(sandbox, _REST_PORT)),
            )
        )

    @property
    def exists(self) -> bool:
        return self._directory.exists()

    def _slurmctld_is_ready(self) -> bool:
        listens = probes.listens(self._sandbox, _CONTROLLER_PORT)
        return listens and "UP" in self.run("scontrol", "ping")

    def _slurmd_is_ready(self) -> bool:
        state = self.run("sinfo", "--noheader", "--format=%t", f"--nodes={WEST_NODE}")
        return probes.listens(self._sandbox, _SLURMD_PORT) and not state.startswith("unk")

    def start(self, slurm: Component, lines: str = "") -> None:
        if self.exists:
            raise LabError("that lab already has a second cluster")
        (etc := self._directory / "etc").mkdir(parents=True)
        (etc / "slurm.conf").write_text(f"{dedent(_SLURM_CONF)}{dedent(lines)}\n")
        (etc / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        (etc / "jwt.key").write_bytes(secrets.token_bytes(32))
        self._sandbox.run("sh", "-ec", _MOUNTS, "sh", INSIDE / "cache" / slurm.path.name)
        self.run("sh", "-ec", _OWNERS)
        command = shlex.join(self._sandbox.enter(in_root("env", "--chdir=/tmp", root=_ROOT)))
        self._wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self._wrapper.chmod(0o755)
        for daemon in self.daemons:
            daemon.start()
        self.token_file.write_text(self.token("slurm"))

    def remove(self) -> None:
        """End its daemons and its jobs, and delete its files."""
        if not self.exists:
            return
        wait_for(f"{WEST} to end", lambda: self._sandbox.run("sh", "-c", _KILL))
        wait_for(f"{WEST}'s ports", lambda: all(daemon.pid is None for daemon in self.daemons))
        self._sandbox.run("sh", "-c", f"! mountpoint -q {_ROOT} || umount --no-mtab --lazy {_ROOT}")
        self._wrapper.unlink(missing_ok=True)
        shutil.rmtree(self._directory)
