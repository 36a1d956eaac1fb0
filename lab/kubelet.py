"""The Kubernetes half of a hybrid node: containerd and kubelet."""

import json
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from lab import image, install, probes
from lab.daemon import Daemon
from lab.sandbox import ADDRESS, INSIDE, Sandbox
from lab.slurm import HYBRID_NODE

CLUSTER_DOMAIN = "cluster.local"


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    pod_subnet: str
    suffix: str = ""  # of the names of its daemons and files
    enter: tuple[str, ...] = ()  # the start of a command that runs on its network

    @property
    def kubeconfig(self) -> Path:
        return INSIDE / f"kubeconfig{self.suffix}"


FIRST = Node(HYBRID_NODE, ADDRESS, "10.201.0.0/16")

# Containers stay in the caller's cgroup.
_CONTAINERD = """
    version = 2
    root = "{directory}/containerd"
    state = "{state}"
    disabled_plugins = ["io.containerd.internal.v1.opt"]
    [grpc]
    address = "{state}/containerd.sock"
    [plugins."io.containerd.grpc.v1.cri"]
    disable_cgroup = true
    disable_apparmor = true
    restrict_oom_score_adj = true
    sandbox_image = "{sandbox_image}"
    [plugins."io.containerd.grpc.v1.cri".containerd]
    snapshotter = "{snapshotter}"
    [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "{inside}/runtime/usr/lib/cni"
    conf_dir = "{directory}/cni"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "1Mi"},
    "failSwapOn": False,
    # With no cgroup for each pod, kubelet's resize code panics when a pod is deleted as it starts.
    "featureGates": {"InPlacePodVerticalScaling": False, "DRAExtendedResource": True},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
    "resolvConf": "",
}


class Kubelet:
    def __init__(self, sandbox: Sandbox, node: Node = FIRST) -> None:
        self._sandbox, self.node = sandbox, node
        self._directory = directory = INSIDE / f"node{node.suffix}"
        self._files = sandbox.directory / directory.name  # the same, as the host sees it
        self._socket = Path(f"/run/containerd{node.suffix}/containerd.sock")
        containerd = [*node.enter, "containerd", f"--config={directory}/containerd.toml"]
        kubelet = [
            *node.enter, "kubelet", f"--config={directory}/kubelet.json",
            f"--kubeconfig={node.kubeconfig}", f"--hostname-override={node.name}",
            f"--node-ip={node.address}", f"--root-dir={directory}/kubelet",
            f"--cert-dir={directory}/pki",
        ]  # fmt: skip
        self.runtime = Daemon(
            sandbox, f"containerd{node.suffix}", containerd, lambda: self._ctr("version")
        )
        self.daemon = Daemon(
            sandbox,
            f"kubelet{node.suffix}",
            kubelet,
            lambda: probes.serves(sandbox, 10248, "/healthz", address=node.address),
        )

    def _ctr(self, *arguments: str) -> str:
        if not (self._sandbox.proc.parent / self._socket.relative_to("/")).exists():
            return ""  # ctr would wait for it for 10 s
        ctr = ("ctr", f"--address={self._socket}", "--namespace=k8s.io")
        return self._sandbox.run(*ctr, *arguments, timeout=600)

    def prepare(self, *, snapshotter: str = "native", dns: str | None = None) -> None:
        """Start the runtime and load the image; kubelet itself needs the API server.

        The native snapshotter works on any file system, but copies the image for each container.
        """
        ipam = {
            "type": "host-local",
            "subnet": self.node.pod_subnet,
            "routes": [{"dst": "0.0.0.0/0"}],
        }
        plugins = [{"type": "ptp", "ipam": ipam}]
        network = {"cniVersion": "1.0.0", "name": f"lab{self.node.suffix}", "plugins": plugins}
        containerd = _CONTAINERD.format(
            directory=self._directory,
            state=self._socket.parent,
            sandbox_image=image.NAME,
            snapshotter=snapshotter,
            inside=INSIDE,
        )
        kubelet = {
            **_KUBELET,
            **({"clusterDNS": [dns], "clusterDomain": CLUSTER_DOMAIN} if dns else {}),
            "containerRuntimeEndpoint": f"unix://{self._socket}",
            "healthzBindAddress": self.node.address,
            "podLogsDir": f"{self._directory}/pods",
            "volumePluginDir": f"{self._directory}/volume-plugins",
        }
        (self._files / "cni").mkdir(parents=True)
        (self._files / "cni/lab.conflist").write_text(json.dumps(network))
        (self._files / "containerd.toml").write_text(dedent(containerd))
        (self._files / "kubelet.json").write_text(json.dumps(kubelet))
        (self._files / "snapshotter").write_text(snapshotter)
        image.write_busybox(install.RUNTIME.path / "bin/busybox", self._files / "busybox.tar")
        self.runtime.start()
        self.load(self._directory / "busybox.tar")

    def load(self, archive: Path | str) -> None:
        snapshotter = (self._files / "snapshotter").read_text()
        self._ctr("images", "import", f"--snapshotter={snapshotter}", str(archive))

    def images(self) -> list[str]:
        return self._ctr("images", "list", "--quiet").split()
