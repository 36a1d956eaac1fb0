"""Makes a lab look like a site in use, with no change to slurm.conf.

Its nodes have no slurmd, so its native jobs are external jobs too. They have no admin_comment.
"""

from dataclasses import dataclass

from lab.cluster import Lab
from lab.shell import wait_for

PARTITION = "simulated"  # for pods and native jobs
BATCH = "batch"  # on other nodes, which native jobs fill and queue for
FOREIGN_NAMESPACE = "others"
TENANTS = {  # the bridge's setting
    "team-a": {"user": "alice", "account": "physics"},
    "team-b": {"user": "bob", "account": "biology"},
    "team-c": {"user": "alice", "account": "chemistry"},
}
FOREIGN_PODS = 12  # on every third node
NATIVE_CPUS = 8  # on every fifth node
_PENDING, _HELD, _DEPENDENT = 20, 10, 5


@dataclass(frozen=True)
class Size:
    cpus: int
    threads: int
    memory_mib: int
    foreign_cpus: int  # requested by each foreign pod


SMALL, LARGE = Size(32, 1, 64_000, 1), Size(64, 2, 256_000, 3)


def size_of(number: int) -> Size:
    return LARGE if number % 2 else SMALL


def pod_capacity(nodes: int) -> int:
    """How many one-CPU pods fit on the site. Each takes a whole core in Slurm."""
    total = 0
    for number in range(nodes):
        size = size_of(number)
        foreign = FOREIGN_PODS * size.foreign_cpus * (number % 3 == 0)
        total += (size.cpus - foreign - NATIVE_CPUS * (number % 5 == 0)) // size.threads
    return total


def add_foreign_pods(lab: Lab, cpus_by_node: dict[str, int], count: int) -> None:
    """Create `count` pods on each node, as if another scheduler had bound them."""
    items = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": f"{node}-{number}", "namespace": FOREIGN_NAMESPACE},
            "spec": {
                "nodeName": node,
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": False,
                "containers": [
                    {
                        "name": "main",
                        "image": "busybox:stable",
                        "resources": {"requests": {"cpu": cpus, "memory": "1Gi"}},
                    }
                ],
            },
        }
        for node, cpus in cpus_by_node.items()
        for number in range(count)
    ]
    lab.kubernetes.create(items)


def add_tenants(lab: Lab) -> None:
    kubectl, sacctmgr = lab.kubernetes.kubectl, ("sacctmgr", "--immediate", "add")
    for namespace in (*TENANTS, FOREIGN_NAMESPACE):
        kubectl("create", "namespace", namespace)
    for tenant in TENANTS.values():
        lab.slurm.run(*sacctmgr, "account", tenant["account"])
        lab.slurm.run(*sacctmgr, "user", tenant["user"], f"account={tenant['account']}")
    for namespace in (*TENANTS, FOREIGN_NAMESPACE):
        account = ("get", "serviceaccount", "default", f"--namespace={namespace}")
        wait_for("a service account", lambda: kubectl(*account))  # noqa: B023


def _add_native_jobs(lab: Lab, hosts: list[str]) -> None:
    def sbatch(count: int, options: str) -> str:
        common = "--external --parsable --job-name=native --mem=1G --time=600"
        script = f"for _ in $(seq {count}); do sbatch {common} {options}; done"
        return lab.slurm.run("env", "--chdir=/tmp", "sh", "-ec", script, user="bob")

    for host in hosts:
        sbatch(1, f"-p{PARTITION} -w{host} -c{NATIVE_CPUS}")
    first = sbatch(2 + _PENDING, f"-p{BATCH} -c{SMALL.cpus}").split()[0]
    sbatch(_HELD, f"-p{PARTITION} --hold")
    sbatch(_DEPENDENT, f"-p{PARTITION} --dependency=afterany:{first}")
    running = ("squeue", "--noheader", "--name=native", "--states=running", "--format=%i")
    wait_for("the native jobs", lambda: len(lab.slurm.run(*running).split()) == len(hosts) + 2)


def make_busy(lab: Lab, nodes: int) -> None:
    """Add the nodes n0, n1 and so on, tenants, foreign pods and native jobs.

    If slurmctld needs a restart, do that first.
    """
    names = [f"n{number}" for number in range(nodes)]
    for size, some in ((SMALL, names[::2]), (LARGE, names[1::2])):
        lab.add_nodes(some, cpus=size.cpus, threads=size.threads, memory_mib=size.memory_mib)
    for name in ("b1", "b2"):
        lab.slurm.add_node(
            name,
            cpus=SMALL.cpus,
            memory_mib=SMALL.memory_mib,
            threads=1,
            gpus=0,
            gres="",
            feature=BATCH,
        )
    lab.slurm.run("scontrol", "create", f"PartitionName={BATCH}", "Nodes=b1,b2")
    add_tenants(lab)
    filled = {name: size_of(number).foreign_cpus for number, name in enumerate(names)}
    add_foreign_pods(lab, {name: filled[name] for name in names[::3]}, FOREIGN_PODS)
    _add_native_jobs(lab, names[::5])
