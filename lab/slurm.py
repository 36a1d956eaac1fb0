"""The lab's Slurm: its configuration, its daemons and its commands."""

import secrets
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from textwrap import dedent

from lab import install, probes
from lab.daemon import Daemon
from lab.sandbox import ADDRESS, HOSTNAME, ROOT, Sandbox, in_root

COMMANDS = (
    "sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sdiag", "sinfo", "sprio", "squeue",
    "srun", "sshare",
)  # fmt: skip
REST_PORT = 6820
HYBRID_NODE = "h1"
SECOND_NODE = "h2"
_SLURMD_PORTS = {HYBRID_NODE: 17001, SECOND_NODE: 17002}

_SLURM_CONF = f"""
    ClusterName=lab
    SlurmctldHost={HOSTNAME}(127.0.0.1)
    SlurmUser=slurm
    StateSaveLocation=/lab/slurm/state
    SlurmctldPidFile=/lab/slurm/slurmctld.pid
    SlurmdSpoolDir=/lab/slurm/spool/%n
    SlurmdPidFile=/lab/slurm/slurmd-%n.pid
    AuthAltTypes=auth/jwt
    AuthAltParameters=jwt_key=/etc/slurm/jwt.key
    AccountingStorageType=accounting_storage/slurmdbd
    AccountingStorageHost=127.0.0.1
    AccountingStorageTRES=gres/gpu
    SelectType=select/cons_tres
    SelectTypeParameters=CR_Core_Memory
    GresTypes=gpu
    Licenses=solver:4
    MaxNodeCount=2000
    MpiDefault=none
    MailProg=/bin/true
    ProctrackType=proctrack/linuxproc
    TaskPlugin=task/none
    SlurmdParameters=config_overrides
    ReturnToService=2
    Include /etc/slurm/hybrid.conf
    Include /etc/slurm/second.conf
    Nodeset=bridged Feature=slurm-bridge
    Nodeset=simulated Feature=simulated
    PartitionName=slurm-bridge Nodes=bridged Default=YES
    PartitionName=simulated Nodes=simulated
    Include /etc/slurm/extra.conf
"""
_TUNING = "SchedulerParameters=batch_sched_delay=0,bf_interval=2"
_HYBRID, _SECOND = (
    f"NodeName={name} NodeHostname={HOSTNAME} NodeAddr=127.0.0.1 Port={port} CPUs=2 "
    "RealMemory=4000 Feature=slurm-bridge"
    for name, port in _SLURMD_PORTS.items()
)
_SLURMDBD_CONF = f"""
    DbdHost={HOSTNAME}
    DbdAddr=127.0.0.1
    SlurmUser=slurm
    PidFile=/lab/slurm/slurmdbd.pid
    AuthAltTypes=auth/jwt
    AuthAltParameters=jwt_key=/etc/slurm/jwt.key
    StorageType=accounting_storage/mysql
    StorageHost=127.0.0.1
    StorageUser=slurm
"""
_DATABASE_USER = """
    CREATE USER IF NOT EXISTS slurm@'127.0.0.1';
    GRANT ALL ON slurm_acct_db.* TO slurm@'127.0.0.1';
"""
_DATABASE = ("--no-defaults", "--datadir=/lab/database", "--innodb-log-file-size=16M")


class SlurmCluster:
    """What the lab's first and second clusters have in common."""

    url: str
    token_file: Path
    _root = ROOT

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    def run(self, *command: str, user: str = "root") -> str:
        """Run a program of the Debian root, such as `squeue`."""
        return self._sandbox.run(*in_root(*command, user=user, root=self._root))

    def token(self, user: str, lifespan: str = "infinite") -> str:
        reply = self.run("scontrol", "token", f"username={user}", f"lifespan={lifespan}")
        return reply.strip().removeprefix("SLURM_JWT=")

    def add_node(
        self,
        name: str,
        *,
        cpus: int,
        memory_mib: int,
        threads: int,
        gpus: int,
        gres: str,
        feature: str,
    ) -> None:
        """Create an external node: one that has no slurmd. `gres` is a NAME:COUNT with no files."""
        fields = [
            f"NodeName={name}", "NodeAddr=127.0.0.1", "State=External", f"CPUs={cpus}", "Sockets=1",
            f"CoresPerSocket={cpus // threads}", f"ThreadsPerCore={threads}",
            f"RealMemory={memory_mib}", f"Feature={feature}",
        ]  # fmt: skip
        if gpus:
            files = ",".join(f"file=gpu-{index}" for index in range(gpus))
            fields += [f"Gres=gpu:{gpus}", f"GresConf=count={gpus},name=gpu,{files}"]
        elif gres:
            fields += [f"Gres={gres}", "GresConf=name={},count={}".format(*gres.split(":"))]
        self.run("scontrol", "create", *fields)


class Slurm(SlurmCluster):
    url = f"http://127.0.0.1:{REST_PORT}"
    url_for_pods = f"http://{ADDRESS}:{REST_PORT}"

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox)
        self.token_file = sandbox.directory / "slurm.jwt"
        self.socket = sandbox.directory / "rest/socket"

        def listens(port: int) -> Callable[[], bool]:
            return lambda: probes.listens(sandbox, port)

        munged = in_root("munged", "--foreground", "--force", "--seed-file=/tmp/seed", user="munge")
        mariadb = in_root(
            "mariadbd", *_DATABASE, "--user=root", "--socket=/run/mariadb",
            "--skip-name-resolve", "--init-file=/etc/slurm/database.sql",
            "--bind-address=127.0.0.1", "--innodb-snapshot-isolation=OFF",
            "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync",
        )  # fmt: skip
        slurmdbd = in_root("env", "LD_LIBRARY_PATH=/etc/slurm", "slurmdbd", "-D", user="slurm")
        slurmrestd = in_root(
            "env", "SLURM_JWT=daemon",
            "SLURMRESTD_SECURITY=disable_unshare_sysv,disable_unshare_files",
            "slurmrestd", "-a", "rest_auth/jwt", f"0.0.0.0:{REST_PORT}", "unix:/lab/rest/socket",
            user="restd",
        )  # fmt: skip
        self.daemons = (  # in starting order
            Daemon(sandbox, "munged", munged, lambda: self.run("munge", "--no-input")),
            Daemon(sandbox, "mariadb", mariadb, listens(3306)),
            Daemon(sandbox, "slurmdbd", slurmdbd, self._slurmdbd_is_ready),
            Daemon(
                sandbox,
                "slurmctld",
                in_root("slurmctld", "-D", "-i", user="slurm"),
                self._slurmctld_is_ready,
            ),
            self.slurmd("slurmd", HYBRID_NODE),
            Daemon(sandbox, "slurmrestd", slurmrestd, listens(REST_PORT)),
        )

    def _slurmdbd_is_ready(self) -> bool:
        return probes.listens(self._sandbox, 6819) and bool(self.run("sacctmgr", "show", "qos"))

    def _slurmctld_is_ready(self) -> bool:
        return probes.listens(self._sandbox, 6817) and "UP" in self.run("scontrol", "ping")

    def slurmd(self, name: str, node: str) -> Daemon:
        def is_ready() -> bool:
            state = self.run("sinfo", "--noheader", "--format=%t", f"--nodes={node}")
            listens = probes.listens(self._sandbox, _SLURMD_PORTS[node])
            return listens and not state.startswith("unk")

        return Daemon(self._sandbox, name, in_root("slurmd", "-D", "-N", node), is_ready)

    def start(self, *, tuned: bool = False, two_nodes: bool = False) -> None:
        (self._sandbox.directory / "etc/second.conf").write_text(f"{_SECOND * two_nodes}\n")
        self._write_files(tuned=tuned)
        self.run(
            "mariadb-install-db", *_DATABASE, "--user=root", "--skip-test-db", "--skip-name-resolve"
        )
        for daemon in self.daemons:
            daemon.start()
        self.token_file.write_text(self.token("slurm"))

    def configure(self, lines: str, hybrid_gres: str = "", *, tuned: bool = False) -> None:
        """Replace the extra lines of slurm.conf. They apply when slurmctld next starts.

        With `tuned`, Slurm's scheduling delays are shorter than its defaults.
        """
        (self._sandbox.directory / "etc/extra.conf").write_text(
            f"{_TUNING * tuned}\n{dedent(lines)}\n"
        )
        gres = f" Gres={hybrid_gres}" if hybrid_gres else ""
        (self._sandbox.directory / "etc/hybrid.conf").write_text(f"{_HYBRID}{gres}\n")

    def _write_files(self, *, tuned: bool) -> None:
        etc = self._sandbox.directory / "etc"
        (etc / "slurm.conf").write_text(dedent(_SLURM_CONF))
        (etc / "slurmdbd.conf").write_text(dedent(_SLURMDBD_CONF))
        (etc / "database.sql").write_text(dedent(_DATABASE_USER))
        (etc / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        (etc / "jwt.key").write_bytes(secrets.token_bytes(32))
        # With forky's libmariadb 11.8.9, slurmdbd's first query fails: "allowed columns (=0)".
        shutil.copy(next(install.RUNTIME.path.glob("usr/lib/*/libmariadb.so.3")), etc)
        self.configure("", tuned=tuned)
        script = """
            chmod 644 /etc/slurm/*
            chown slurm: /etc/slurm/jwt.key /etc/slurm/slurmdbd.conf
            chmod 600 /etc/slurm/jwt.key /etc/slurm/slurmdbd.conf
            install -d -o slurm /lab/slurm /lab/slurm/state /lab/slurm/spool
            install -d -o munge /run/munge
            install -d -o restd /lab/rest
        """
        self.run("sh", "-ec", script)
        for name in COMMANDS:
            wrapper = self._sandbox.directory / "bin" / name
            command = shlex.join(self._sandbox.enter(in_root("env", "--chdir=/tmp", name)))
            wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            wrapper.chmod(0o755)
