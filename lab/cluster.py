"""A whole lab: Slurm and Kubernetes over one hybrid node, or two."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import install
from lab.daemon import Daemon
from lab.host import HOME
from lab.kubelet import Kubelet
from lab.kubernetes import Kubernetes
from lab.python_images import PythonImage
from lab.sandbox import ADDRESS, INSIDE, Sandbox
from lab.second_cluster import EAST, WEST, WEST_NODE, SecondCluster
from lab.second_node import SECOND, SecondNode
from lab.services import Services
from lab.shell import LabError, wait_for
from lab.slurm import Slurm, SlurmCluster


class Lab:
    def __init__(self, name: str = "default") -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,31}", name):
            raise LabError(f"a lab's name is up to 32 of a-z, 0-9 and `-`, not {name!r}")
        self.name = name
        self.directory = HOME / name
        self.sandbox = Sandbox(self.directory)
        self.slurm = Slurm(self.sandbox)
        self.west = SecondCluster(self.sandbox)
        self.kubernetes = Kubernetes(self.sandbox)
        self.kubelet = Kubelet(self.sandbox)
        self._second = SecondNode(self.sandbox, self.slurm, self.kubernetes)
        self._services = Services(self.sandbox, self.kubernetes, (self.kubelet.node, SECOND))

    @property
    def kubelets(self) -> list[Kubelet]:
        return [self.kubelet, self._second.kubelet] if self._second.exists else [self.kubelet]

    @property
    def daemons(self) -> dict[str, Daemon]:
        daemons = [*self.slurm.daemons, *self.kubernetes.daemons]
        for kubelet in self.kubelets:
            daemons += [kubelet.runtime, kubelet.daemon]
        if self._second.exists:
            daemons += [self._second.slurmd, *self._services.daemons]
        if self.west.exists:
            daemons += self.west.daemons
        return {daemon.name: daemon for daemon in daemons}

    @property
    def is_up(self) -> bool:
        return self.sandbox.pid is not None

    @property
    def command(self) -> str:
        """The command line that a user types to reach this lab."""
        sudo = "sudo " if "SUDO_USER" in os.environ else ""
        return f"{sudo}scripts/lab{'' if self.name == 'default' else f' --name {self.name}'}"

    def usage(self, *examples: str) -> str:
        lines = [f"  {self.command} exec -- {example}" for example in (*examples, "bash")]
        return "\n".join(["The lab is up. Try:", *lines, "End it with:", f"  {self.command} down"])

    def up(
        self,
        *,
        tied: bool = True,
        old_slurm: bool = False,
        tuned: bool = False,
        two_nodes: bool = False,
    ) -> None:
        """Start every daemon. A tied lab ends with this process, even if that is killed.

        `two_nodes` adds a second hybrid node, cluster DNS and kube-proxy.
        """
        if self.is_up:
            raise LabError(f"that lab is already up; end it with `{self.command} down`")
        try:
            self.sandbox.create((install.OLD_SLURM if old_slurm else install.SLURM).path, tied=tied)
            with ThreadPoolExecutor() as pool:
                slurm = pool.submit(self.slurm.start, tuned=tuned, two_nodes=two_nodes)
                for half in [slurm, pool.submit(self._start_kubernetes, two_nodes=two_nodes)]:
                    half.result()
            if two_nodes:
                self._second.slurmd.start()
        except BaseException:
            self.down()
            raise

    def down(self) -> None:
        self.sandbox.destroy()

    def add_second_cluster(self, *, old_slurm: bool = False, lines: str = "") -> None:
        """Start `west`, and give Kubernetes its node. `lines` are added to its slurm.conf."""
        self.west.start(install.OLD_SLURM if old_slurm else install.SLURM, lines)
        self.kubernetes.add_nodes([WEST_NODE], {"cpu": "8", "memory": "16000Mi", "pods": "110"})

    def remove_second_cluster(self) -> None:
        self.west.remove()
        self.kubernetes.kubectl("delete", "node", WEST_NODE, "--ignore-not-found", "--wait=false")

    @property
    def clusters(self) -> list[dict[str, str]]:
        """The bridge's setting `clusters`, for a lab that has both."""
        return [
            {"name": name, "slurmRestApi": each.url, "tokenFile": str(each.token_file)}
            for name, each in ((EAST, self.slurm), (WEST, self.west))
        ]

    def _start_kubernetes(self, *, two_nodes: bool) -> None:
        if two_nodes:
            self._second.connect()
            for kubelet in (self.kubelet, self._second.kubelet):
                kubelet.prepare(snapshotter="overlayfs", dns=ADDRESS)
        else:
            self.kubelet.prepare()
        self.kubernetes.start()
        if two_nodes:
            self._second.start_kubelet()
        self.kubelet.daemon.start()
        kubectl = self.kubernetes.kubectl
        nodes = [f"node/{kubelet.node.name}" for kubelet in self.kubelets]
        ready = ("wait", "--for=condition=Ready", "--timeout=30s", *nodes)
        wait_for("the nodes to be Ready", lambda: kubectl(*ready), 90)
        wait_for("the service account", lambda: kubectl("get", "serviceaccount", "default"))
        if two_nodes:
            self._services.start()

    def load(self, image: PythonImage) -> None:
        """Give every kubelet an image whose layers are installed."""
        archive = self.directory / f"{image.name}.tar"
        image.write(archive)
        self.load_archive(archive)

    def load_archive(self, archive: Path) -> None:
        """Give every kubelet the image in a file of the lab's directory, and delete the file."""
        inside = INSIDE / archive.relative_to(self.directory)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda kubelet: kubelet.load(inside), self.kubelets))
        archive.unlink()

    def add_nodes(
        self,
        names: list[str],
        *,
        cpus: int = 8,
        memory_mib: int = 16000,
        threads: int = 1,
        gpus: int = 0,
        gres: str = "",
        feature: str = "simulated",
        cluster: SlurmCluster | None = None,
    ) -> None:
        """Create nodes, on both sides, that have neither a kubelet nor a slurmd."""
        if not names:
            return
        resources = {"cpu": str(cpus), "memory": f"{memory_mib}Mi", "pods": "110"}
        if gpus:
            resources["nvidia.com/gpu"] = str(gpus)
        self.kubernetes.add_nodes(names, resources)
        for name in names:
            (cluster or self.slurm).add_node(
                name,
                cpus=cpus,
                memory_mib=memory_mib,
                threads=threads,
                gpus=gpus,
                gres=gres,
                feature=feature,
            )

    def environment(self) -> dict[str, str]:
        """What kubectl, Slurm's commands and the bridge need to find this lab."""
        path = (self.directory / "bin", Path(sys.executable).parent, os.environ.get("PATH", ""))
        outside = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith("SLURM_")
        }
        slurm = (
            {"SLURM_BRIDGE_CLUSTERS": json.dumps(self.clusters)}
            if self.west.exists
            else {"SLURM_BRIDGE_SLURM_REST_API": self.slurm.url}
        )
        return {
            **outside,
            "PATH": os.pathsep.join(map(str, path)),
            "KUBECONFIG": str(self.kubernetes.kubeconfig),
            "KUBECACHEDIR": str(self.directory / "kubectl-cache"),
            "SLURM_JWT_FILE": str(self.slurm.token_file),
            **slurm,
        }
