"""Each test has a namespace, a scheduler name and a bridge of its own, on a shared cluster.

That is a new lab, or the cluster in E2E_SLURM_URL and KUBECONFIG: see CONTRIBUTING.md.
"""

import os
import secrets
import tempfile
from pathlib import Path

import pytest

from lab import host, install
from lab.cluster import Lab
from tests.e2e.harness.bridge import Bridge
from tests.e2e.harness.clusters import TwoClusters
from tests.e2e.harness.commands import Cli
from tests.e2e.harness.gangs import CustomKinds
from tests.e2e.harness.kube import EXTERNAL, MANIFESTS, SYSTEM, Kube, Pods
from tests.e2e.harness.proxy import Proxy
from tests.e2e.harness.slurm import OLD, Slurm
from tests.e2e.harness.waiting import until

OWN_CLUSTER = os.environ.get("E2E_SLURM_URL")
CA_FILE = os.environ.get("E2E_SLURM_CA_FILE")


def pytest_collection_modifyitems(config, items):
    """On the old Slurm, run the core tests that need no external node."""

    def runs(item):
        if not OLD:
            return not item.get_closest_marker("old_slurm")
        chosen = any(map(item.get_closest_marker, ("core", "old_slurm")))
        return chosen and "pool" not in item.fixturenames

    config.hook.pytest_deselected(items=[item for item in items if not runs(item)])
    items[:] = filter(runs, items)


@pytest.fixture(scope="session")
def can_host():
    if OWN_CLUSTER:
        pytest.skip("needs the lab")
    if reason := host.unsupported_reason():
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse(f"this machine cannot host the lab: {reason}")
    install.install(print, install.extras_for(tests=True))


@pytest.fixture(scope="session")
def lab(can_host):
    lab = Lab(f"test-{secrets.token_hex(3)}")
    lab.up(old_slurm=OLD)
    yield lab
    lab.down()


@pytest.fixture
def network(request):
    """Puts the test on the lab's network. Without it, a test can reach the package index."""
    if OWN_CLUSTER:
        yield
    else:
        lab = request.getfixturevalue("lab")
        with lab.sandbox.network():
            yield
        dead = [daemon for daemon in lab.daemons.values() if daemon.pid is None]
        for daemon in dead:  # so that one crash fails one test, and says why
            print(daemon.log.read_text(errors="replace")[-6000:])
            daemon.start()
        assert [daemon.name for daemon in dead] == []


@pytest.fixture(scope="session")
def cluster_env(request):
    if OWN_CLUSTER:
        env = {**os.environ, "SLURM_BRIDGE_SLURM_REST_API": OWN_CLUSTER}
    else:
        env = request.getfixturevalue("lab").environment()
    url = env["SLURM_BRIDGE_SLURM_REST_API"]
    return {k: v for k, v in env.items() if not k.startswith("SLURM_BRIDGE_")}, url


@pytest.fixture
def kube(network, cluster_env):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # a socket's path has a small limit
        kube = Kube(cluster_env[0], Path(short, "kube"))
        yield kube
        kube.close()


@pytest.fixture
def slurm(network, cluster_env):
    env, url = cluster_env
    token = (
        Path(env["SLURM_JWT_FILE"]).read_text() if env.get("SLURM_JWT_FILE") else env["SLURM_JWT"]
    )
    slurm = Slurm(url, token.strip().removeprefix("SLURM_JWT="), CA_FILE)
    yield slurm
    slurm.http.close()


@pytest.fixture
def name():
    return f"e2e-{secrets.token_hex(3)}"


@pytest.fixture
def pods(kube, name):
    pods = Pods(kube, name, os.environ.get("E2E_IMAGE", "busybox:stable"))
    yield pods
    pods.remove_all()


@pytest.fixture(scope="session")
def installed_role():
    """Holds the role's kubeconfig, once the first test that needs it has made it."""
    return []


@pytest.fixture
def role(kube, installed_role, tmp_path_factory):
    """The kubeconfig of the account in manifests/, which every bridge runs as."""
    if not installed_role:
        for file in ("namespace.yaml", "rbac.yaml"):
            kube.kubectl("apply", "--filename", str(MANIFESTS / file))
        directory = tmp_path_factory.mktemp("role")
        installed_role.append(kube.kubeconfig_of(SYSTEM, "slurm-bridge", directory))
    return installed_role[0]


@pytest.fixture
def bridges(tmp_path, cluster_env, kube, role, slurm, name):
    """Makes bridges, and afterwards removes their jobs, taints and drains."""
    made = {}
    env, url = cluster_env

    def make(instance):
        settings = {
            "slurmRestApi": url,
            "slurmCaFile": CA_FILE,
            "schedulerName": instance,
            "leaderElection": False,  # or each restart after a kill would wait for the lease
            "leaseNamespace": SYSTEM,
            "partition": os.environ.get("E2E_PARTITION"),
        }
        made[instance] = Bridge(tmp_path / instance, {**env, "KUBECONFIG": role}, settings)
        return made[instance]

    yield make
    for bridge in made.values():  # kill all first, or a standby would undo the clean-up
        bridge.kill()
        print(bridge.log.read_text())
    for instance in made:
        for job_id in slurm.ids(instance):
            slurm.cancel(job_id)
        kube.untaint(instance)
    slurm.undo_bridges_drains()
    for bridge in made.values():
        log = bridge.log.read_text()
        assert "Traceback" not in log
        assert "does not settle" not in log
        assert "eyJ" not in log, "a JWT is in the log"


@pytest.fixture
def bridge(bridges, name):
    """A bridge that is not started yet, so that a test can do its setup first."""
    return bridges(name)


@pytest.fixture
def pool(lab, kube, slurm, name):
    """Adds nodes with no kubelet to a partition named after the test, and returns their names."""
    nodes = []

    def make(count=1, **size):
        verb = "update" if nodes else "create"
        new = [f"{name}-n{len(nodes) + number}" for number in range(1, count + 1)]
        nodes.extend(new)
        lab.add_nodes(new, feature=name, **size)
        lab.slurm.run("scontrol", verb, f"PartitionName={name}", f"Nodes={','.join(nodes)}")
        return new

    yield make
    lab.slurm.run("sh", "-c", f"scancel --partition={name}; scontrol delete partition={name}; true")
    for node in nodes:
        lab.slurm.run("sh", "-c", f"scancel --nodelist={node}; scontrol delete node={node}; true")
        kube.call("DELETE", f"/api/v1/nodes/{node}")


@pytest.fixture
def two_clusters(lab, kube, slurm, pool, bridge, name):
    """Call it to start a second Slurm, and to have `bridge` and `admin` serve east and west."""
    site = TwoClusters(lab, kube, slurm, pool, bridge, name)
    yield site.start
    site.remove()


@pytest.fixture
def clusters(two_clusters):
    """East and west, each with one idle node of 8 CPUs. The bridge is not started yet."""
    return two_clusters()


@pytest.fixture
def labelled_node(lab, kube, bridge, name):
    """Makes a node that only Kubernetes knows, labelled for registration in Slurm."""
    nodes = []

    def make(*, labels=None, annotations=None, **allocatable):
        nodes.append(node := f"{name}-r{len(nodes) + 1}")
        lab.kubernetes.add_nodes(
            [node], {"cpu": "8", "memory": "16Gi", "pods": "110", **allocatable}
        )
        metadata = {
            "labels": {EXTERNAL: "true", **(labels or {})},
            "annotations": {f"{EXTERNAL}-partitions": "simulated", **(annotations or {})},
        }
        kube.patch_node(node, {"metadata": metadata})
        return node

    bridge.settings |= {"partition": "simulated", "nodeSettleSeconds": 1}
    yield make
    bridge.kill()
    for node in nodes:
        kube.call("DELETE", f"/api/v1/nodes/{node}")
    deletion = f"sinfo -hN -o %N | grep {name} | xargs -I@ scontrol delete node=@"
    lab.slurm.run("sh", "-c", f"scancel --partition=simulated; {deletion}; true")


@pytest.fixture
def cluster_objects(lab, kube):
    """Makes objects that are in no namespace, and afterwards deletes them."""
    paths = []

    def make(path, name, **fields):
        paths.append(f"{path}/{name}")
        metadata = {"name": name, **fields.pop("metadata", {})}
        return kube.call("POST", path, {"metadata": metadata, **fields})

    yield make
    for path in paths:
        kube.call("DELETE", path)


@pytest.fixture
def crds(lab, kube):
    """Installs stand-in CRDs. It needs the lab, since another cluster may have the real ones."""
    kinds = CustomKinds(kube)
    yield kinds
    kinds.remove_all()


@pytest.fixture
def sbatch(lab, name):
    """Submits a native job for all of the hybrid node, and returns its id."""

    def submit(*options, script="exec sleep 600"):
        args = ("--parsable", "--exclusive", f"--job-name={name}", "--output=/dev/null", *options)
        return int(lab.slurm.run("sbatch", *args, f"--wrap={script}"))

    yield submit
    lab.slurm.run("scancel", f"--name={name}")
    until(lambda: not lab.slurm.run("squeue", "--noheader", f"--name={name}"))


@pytest.fixture
def slurm_conf(lab, slurm):
    """Adds lines to slurm.conf for one test."""

    def configure(lines, **options):
        lab.slurm.configure(lines, **options)
        lab.daemons["slurmctld"].restart()
        lab.daemons["slurmd"].restart()

    yield configure
    configure("")


@pytest.fixture
def proxy(lab, network):
    proxy = Proxy(lab.slurm.url)
    yield proxy
    proxy.close()


@pytest.fixture
def user(kube, pods, name, tmp_path):
    """The CLI as a user who may edit one namespace and has no Slurm token."""
    grant = ("--clusterrole=edit", f"--serviceaccount={name}:default", f"--namespace={name}")
    kube.kubectl("create", "rolebinding", "user", *grant)
    kubeconfig = kube.kubeconfig_of(name, "default", tmp_path)
    return Cli({"KUBECONFIG": kubeconfig, "SLURM_BRIDGE_SCHEDULER_NAME": name})


@pytest.fixture
def admin(cluster_env, bridge, name):
    """The CLI as an admin, with the bridge's config and credentials for both clusters."""
    bridge.write_config()
    return Cli(cluster_env[0], f"--config={bridge.config}", f"--namespace={name}")
