"""A second hybrid node, whose kubelet and pods have a network namespace inside the lab's."""

from lab.kubelet import FIRST, Kubelet, Node
from lab.kubernetes import API_PORT, Kubernetes
from lab.sandbox import API_SERVICE, ROOT, Sandbox, in_root
from lab.slurm import SECOND_NODE, Slurm

SECOND = Node(
    SECOND_NODE,
    address="10.200.0.2",
    pod_subnet="10.203.0.0/16",
    suffix=f"-{SECOND_NODE}",
    enter=("nsenter", f"--net={ROOT}/run/netns/{SECOND_NODE}"),
)
# The lab's own veth pair joins the two nodes. The lab has no default route, so nothing leaves it.
_ON_FIRST = f"""
    netns add {SECOND.name}
    link set lab1 netns {SECOND.name}
    route add {SECOND.pod_subnet} via {SECOND.address}
"""
_ON_SECOND = f"""
    link set lo up
    address add {SECOND.address}/24 dev lab1
    link set lab1 up
    route add default via {FIRST.address}
"""


class SecondNode:
    def __init__(self, sandbox: Sandbox, slurm: Slurm, kubernetes: Kubernetes) -> None:
        self._sandbox, self._kubernetes = sandbox, kubernetes
        self._kubeconfig = sandbox.directory / SECOND.kubeconfig.name
        self.kubelet = Kubelet(sandbox, SECOND)
        self.slurmd = slurm.slurmd(f"slurmd{SECOND.suffix}", SECOND.name)

    @property
    def exists(self) -> bool:
        return self._kubeconfig.exists()

    def connect(self) -> None:
        batch = in_root("ip", "-batch", "-")
        self._sandbox.run(*batch, stdin=_ON_FIRST)
        self._sandbox.run(*SECOND.enter, *batch, stdin=_ON_SECOND)

    def start_kubelet(self) -> None:
        config = self._kubernetes.kubeconfig.read_text()
        url = f"https://{API_SERVICE}:{API_PORT}"
        self._kubeconfig.write_text(config.replace(self._kubernetes.url, url))
        self.kubelet.daemon.start()
