"""The Kubernetes half of the hybrid node: containerd and kubelet."""

import json
from pathlib import Path
from textwrap import dedent

from lab import image, install, probes
from lab.daemon import Daemon
from lab.sandbox import ADDRESS, INSIDE, Sandbox
from lab.slurm import HYBRID_NODE

_DIRECTORY = INSIDE / "node"
_CONTAINERD_SOCKET = "/run/containerd/containerd.sock"

# Containers stay in the caller's cgroup, and the native snapshotter works on any file system.
_CONTAINERD = f"""
    version = 2
    root = "{_DIRECTORY}/containerd"
    disabled_plugins = ["io.containerd.internal.v1.opt"]
    [plugins."io.containerd.grpc.v1.cri"]
    disable_cgroup = true
    disable_apparmor = true
    restrict_oom_score_adj = true
    sandbox_image = "{image.NAME}"
    [plugins."io.containerd.grpc.v1.cri".containerd]
    snapshotter = "native"
    [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "{INSIDE}/runtime/usr/lib/cni"
    conf_dir = "{_DIRECTORY}/cni"
"""
_IPAM = {"type": "host-local", "subnet": "10.201.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}
_CNI = {
    "cniVersion": "1.0.0",
    "name": "lab",
    "plugins": [{"type": "ptp", "ipam": _IPAM}],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": f"unix://{_CONTAINERD_SOCKET}",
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
    "podLogsDir": f"{_DIRECTORY}/pods",
    "protectKernelDefaults": True,
    "resolvConf": "",
    "volumePluginDir": f"{_DIRECTORY}/volume-plugins",
}


class Kubelet:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        containerd = ["containerd", f"--config={_DIRECTORY}/containerd.toml"]
        kubelet = [
            "kubelet", f"--config={_DIRECTORY}/kubelet.json", f"--kubeconfig={INSIDE}/kubeconfig",
            f"--hostname-override={HYBRID_NODE}", f"--node-ip={ADDRESS}",
            f"--root-dir={_DIRECTORY}/kubelet", f"--cert-dir={_DIRECTORY}/pki",
        ]  # fmt: skip
        self.runtime = Daemon(sandbox, "containerd", containerd, lambda: self._ctr("version"))
        self.daemon = Daemon(
            sandbox, "kubelet", kubelet, lambda: probes.serves(sandbox, 10248, "/healthz")
        )

    def _ctr(self, *arguments: str) -> str:
        if not (self._sandbox.proc.parent / _CONTAINERD_SOCKET[1:]).exists():
            return ""  # ctr would wait for it for 10 s
        return self._sandbox.run("ctr", "--namespace=k8s.io", *arguments, timeout=180)

    def prepare(self) -> None:
        """Start the runtime and load the image; kubelet itself needs the API server."""
        directory = self._sandbox.directory / _DIRECTORY.name
        (directory / "cni").mkdir(parents=True)
        (directory / "cni/lab.conflist").write_text(json.dumps(_CNI))
        (directory / "containerd.toml").write_text(dedent(_CONTAINERD))
        (directory / "kubelet.json").write_text(json.dumps(_KUBELET))
        image.write(install.RUNTIME.path / "bin/busybox", directory / "busybox.tar")
        self.runtime.start()
        self.load(_DIRECTORY / "busybox.tar")

    def load(self, archive: Path | str) -> None:
        self._ctr("images", "import", "--snapshotter=native", str(archive))
