"""What Services need in a lab: CoreDNS for their names, and kube-proxy for their addresses."""

import shutil
from collections.abc import Sequence
from textwrap import dedent

from lab import install, probes
from lab.daemon import Daemon
from lab.kubelet import CLUSTER_DOMAIN, Node
from lab.kubernetes import Kubernetes
from lab.sandbox import ADDRESS, INSIDE, SERVICES, Sandbox, in_root

_DIRECTORY = INSIDE / "services"
_READY_PORT = 8181
# It forwards nothing, so it refuses every name outside the cluster.
_COREFILE = f"""
    {CLUSTER_DOMAIN} in-addr.arpa {{
        bind {ADDRESS}
        errors
        ready 127.0.0.1:{_READY_PORT}
        kubernetes {{
            kubeconfig {INSIDE}/kubeconfig lab
            pods insecure
        }}
    }}
"""
# The legacy iptables, which works on kernels whose nftables has no NAT.
_IPTABLES = f"""\
    #!/bin/sh
    libraries=$(echo {INSIDE}/runtime/usr/lib/*-linux-gnu)
    LD_LIBRARY_PATH=$libraries XTABLES_LIBDIR=$libraries/xtables \\
        exec {INSIDE}/runtime/usr/sbin/xtables-legacy-multi "${{0##*/}}" "$@"
"""
# With these zeros it writes no conntrack setting, some of which the whole machine shares.
_PROXY = (
    "env", f"PATH={_DIRECTORY}", f"{INSIDE}/kubernetes/bin/kube-proxy", "--proxy-mode=iptables",
    "--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0", "--iptables-localhost-nodeports=false",
    "--oom-score-adj=0",
)  # fmt: skip


class Services:
    def __init__(self, sandbox: Sandbox, kubernetes: Kubernetes, nodes: Sequence[Node]) -> None:
        self._sandbox, self._kubernetes = sandbox, kubernetes
        coredns = (f"{_DIRECTORY}/coredns", "-conf", f"{_DIRECTORY}/Corefile")
        self.daemons = (
            Daemon(
                sandbox, "coredns", coredns, lambda: probes.serves(sandbox, _READY_PORT, "/ready")
            ),
            *map(self._proxy, nodes),
        )

    def _proxy(self, node: Node) -> Daemon:
        options = (f"--kubeconfig={node.kubeconfig}", f"--hostname-override={node.name}")
        return Daemon(
            self._sandbox,
            f"kube-proxy{node.suffix}",
            (*node.enter, *_PROXY, *options),
            lambda: probes.serves(self._sandbox, 10256, "/healthz", address=node.address),
        )

    def start(self) -> None:
        directory = self._sandbox.directory / _DIRECTORY.name
        directory.mkdir()
        shutil.copy(install.COREDNS.path / "bin/coredns", directory)
        (directory / "Corefile").write_text(dedent(_COREFILE))
        for name in ("iptables", "iptables-save", "iptables-restore"):
            (directory / name).write_text(dedent(_IPTABLES))
            (directory / name).chmod(0o755)
        self._sandbox.run(*in_root("ip", "route", "add", SERVICES, "dev", "lab0", "src", ADDRESS))
        # The API server listens on its Service's address, and has no endpoints for kube-proxy.
        self._kubernetes.kubectl(
            "label", "service/kubernetes", "service.kubernetes.io/service-proxy-name=none"
        )
        for daemon in self.daemons:
            daemon.start()
