"""Two Slurm clusters for one test: the lab's own as east, and a new one as west."""

from lab.second_cluster import EAST, WEST, WEST_NODE
from tests.e2e.harness.slurm import Slurm

CLUSTER = "slurm-bridge/cluster"  # on nodes and on pods
CLUSTERS = "slurm-bridge/clusters"


class Cluster:
    """`slurm` is an admin's client, `entry` its entry in the bridge's `clusters`, `node` its first
    node, and `run` runs one of Slurm's commands."""

    def __init__(self, name, in_lab, slurm, slurmctld, entry):
        self.name, self.slurm, self.slurmctld, self.entry = name, slurm, slurmctld, entry
        self.run, self.token = in_lab.run, in_lab.token
        self.node = None


class TwoClusters:
    """In each, the bridge uses a partition that is named after the test."""

    def __init__(self, lab, kube, slurm, pool, bridge, name):
        self._lab, self._kube, self._slurm = lab, kube, slurm
        self._pool, self._bridge, self._name = pool, bridge, name
        self._added = []
        self.east = self.west = None

    def start(self, *, old_west=False, west_conf=""):
        lab, name = self._lab, self._name
        lines = f"PartitionName={name} Nodes=ALL\n{west_conf}"
        lab.add_second_cluster(old_slurm=old_west, lines=lines)
        east, west = lab.clusters
        client = Slurm(lab.west.url, lab.west.token_file.read_text(), old=old_west)
        self.east = Cluster(EAST, lab.slurm, self._slurm, lab.daemons["slurmctld"], east)
        self.west = Cluster(WEST, lab.west, client, lab.daemons["slurmctld-west"], west)
        (self.east.node,), self.west.node = self._pool(), WEST_NODE
        del self._bridge.settings["slurmRestApi"]
        self._bridge.write_config(clusters=[east, west], partition=name)
        return self

    def __iter__(self):
        return iter((self.east, self.west))

    def add_nodes(self, cluster, count=1, **size):
        """Add nodes with no kubelet and no slurmd, and return their names. Not on Slurm 24.11."""
        if cluster is self.east:
            return self._pool(count, **size)
        new = [f"{self._name}-w{len(self._added) + number}" for number in range(1, count + 1)]
        self._added += new
        self._lab.add_nodes(new, cluster=self._lab.west, **size)
        return new

    def remove(self):
        self._bridge.kill()
        if self.east:
            self.east.slurmctld.resume()
        if self.west:
            self.west.slurm.http.close()
        self._lab.remove_second_cluster()
        for node in self._added:
            self._kube.call("DELETE", f"/api/v1/nodes/{node}")
