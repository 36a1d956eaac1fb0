"""The lab's Kubernetes control plane."""

import base64
import json
import secrets
import ssl
from collections.abc import Mapping, Sequence

from lab import install, probes
from lab.daemon import Daemon
from lab.sandbox import API_SERVICE, INSIDE, SERVICES, Sandbox, in_root

API_PORT = 443  # with no kube-proxy, pods reach it only on its Service's own port
_PKI = INSIDE / "pki"

_ETCD = (
    "etcd", "--data-dir=/lab/etcd", "--unsafe-no-fsync", "--log-level=warn",
    "--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
    "--heartbeat-interval=20", "--election-timeout=200",
)  # fmt: skip
_API_SERVER = (
    "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address=127.0.0.1",
    "--bind-address=0.0.0.0", f"--secure-port={API_PORT}", "--endpoint-reconciler-type=none",
    f"--tls-cert-file={_PKI}/server.crt", f"--tls-private-key-file={_PKI}/server.key",
    f"--token-auth-file={_PKI}/tokens.csv", "--authorization-mode=RBAC",
    f"--service-account-key-file={_PKI}/server.key",
    f"--service-account-signing-key-file={_PKI}/server.key",
    "--service-account-issuer=lab", f"--service-cluster-ip-range={SERVICES}",
    "--kubelet-preferred-address-types=InternalIP",
    "--feature-gates=DRAExtendedResource=true,DRAConsumableCapacity=true",
    "--shutdown-watch-termination-grace-period=1s", "--enable-aggregator-routing=true",
    # This, and no node lifecycle controller, lets a node be Ready with no kubelet.
    "--disable-admission-plugins=TaintNodesByCondition",
)  # fmt: skip
_CONTROLLERS = (
    "kube-controller-manager", f"--kubeconfig={_PKI}/controllers.json", "--leader-elect=false",
    "--controllers=*,-node-lifecycle-controller", f"--root-ca-file={_PKI}/server.crt",
    f"--service-account-private-key-file={_PKI}/server.key", "--bind-address=127.0.0.1",
    f"--tls-cert-file={_PKI}/server.crt", f"--tls-private-key-file={_PKI}/server.key",
    f"--flex-volume-plugin-dir={INSIDE}/node/volume-plugins", "--kube-api-qps=200",
    "--feature-gates=DRAExtendedResource=true",
)  # fmt: skip
_SCHEDULER = (
    "kube-scheduler", f"--kubeconfig={INSIDE}/kubeconfig", "--leader-elect=false",
    "--bind-address=127.0.0.1", f"--tls-cert-file={_PKI}/server.crt",
    f"--tls-private-key-file={_PKI}/server.key",
)  # fmt: skip


class Kubernetes:
    url = f"https://127.0.0.1:{API_PORT}"

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.kubeconfig = sandbox.directory / "kubeconfig"
        self.certificate = sandbox.directory / "pki/server.crt"  # self-signed, for 127.0.0.1
        self.key = sandbox.directory / "pki/server.key"
        self.daemons = (  # in starting order
            Daemon(
                sandbox, "etcd", in_root(*_ETCD), lambda: probes.serves(sandbox, 2379, "/health")
            ),
            Daemon(
                sandbox, "kube-apiserver", _API_SERVER, lambda: self._serves(API_PORT, "/readyz")
            ),
            Daemon(
                sandbox,
                "kube-controller-manager",
                _CONTROLLERS,
                lambda: self._serves(10257, "/healthz"),
            ),
        )
        # Only the benchmarks start it.
        self.scheduler = Daemon(
            sandbox, "kube-scheduler", _SCHEDULER, lambda: self._serves(10259, "/readyz")
        )

    def _serves(self, port: int, path: str) -> bool:
        tls = ssl.create_default_context(cafile=self.certificate)
        return probes.serves(self._sandbox, port, path, tls=tls)

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        options = (f"--kubeconfig={INSIDE}/kubeconfig", f"--cache-dir={INSIDE}/kubectl-cache")
        return self._sandbox.run("kubectl", *options, *arguments, stdin=stdin)

    def start(self) -> None:
        self._write_files()
        for daemon in self.daemons:
            daemon.start()

    def _write_files(self) -> None:
        self.certificate.parent.mkdir()
        openssl = in_root(
            "openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "365",
            "-subj", "/CN=lab",
            "-addext", f"subjectAltName=IP:127.0.0.1,IP:{API_SERVICE},DNS:kubernetes.default.svc",
            "-addext", "keyUsage=critical,keyCertSign,digitalSignature,keyEncipherment",
            "-keyout", "/lab/pki/server.key", "-out", "/lab/pki/server.crt",
        )  # fmt: skip
        self._sandbox.run(*openssl)
        # The controllers have their usual name, by which the webhook tells them from people.
        users = {
            "admin": self.kubeconfig,
            "system:kube-controller-manager": self.certificate.parent / "controllers.json",
        }
        tokens = {name: secrets.token_hex(16) for name in users}
        rows = (f"{token},{name},{name},system:masters\n" for name, token in tokens.items())
        (self.certificate.parent / "tokens.csv").write_text("".join(rows))
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        }
        for name, path in users.items():
            login = {"name": "admin", "user": {"token": tokens[name]}}
            path.write_text(json.dumps({**config, "users": [login]}))
        (self._sandbox.directory / "bin/kubectl").symlink_to(
            install.KUBERNETES.path / "bin/kubectl"
        )

    def add_nodes(self, names: list[str], resources: Mapping[str, str]) -> None:
        """Create Ready nodes that have no kubelet. Their pods' status is the caller's to set."""
        status = {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        nodes = [
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
                "status": status,
            }
            for name in names
        ]
        self.create(nodes)

    def create(self, items: Sequence[Mapping[str, object]]) -> None:
        if items:
            manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
            self.kubectl("create", "--validate=false", "--filename=-", stdin=manifest)
