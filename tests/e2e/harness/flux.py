"""A Flux instance for one test, with a Kubernetes node for each of its own, as an admin sees it."""

import json

from lab.flux import Flux, Node
from tests.contract.relay import Relay
from tests.e2e.harness.gangs import size
from tests.e2e.harness.waiting import until

HYBRID = "h1"  # the node that has the real kubelet
MEMORY_MIB = 8000
WHOLE_NODE = size(4)


class FluxSite:
    """`nodes` holds the names of the nodes. The bridge reaches the broker through `relay`."""

    def __init__(self, lab, kube, bridge, name):
        self._lab, self._kube, self._bridge, self._name = lab, kube, bridge, name
        self.instance = self.relay = self.run = None
        self.nodes = []

    def start(self, *nodes, queues=(), config=None):
        """Each of `nodes` has fields of a Node. By default there is one, of 4 cores."""
        made = [
            Node(**{"name": f"{self._name}-f{number}", **fields})
            for number, fields in enumerate(nodes or [{}])
        ]
        self.instance = Flux(made, queues, config)
        self.run, self.nodes = self.instance.run, [node.name for node in made]
        for node in (each for each in made if each.name != HYBRID):
            room = {"cpu": str(node.cores), "memory": f"{MEMORY_MIB}Mi", "pods": "110"}
            gpus = {"nvidia.com/gpu": str(node.gpus)} if node.gpus else {}
            self._lab.kubernetes.add_nodes([node.name], room | gpus)
        self.instance.start()
        self.relay = Relay(self.instance.socket)
        del self._bridge.settings["slurmRestApi"]
        self._bridge.settings["fluxUri"] = self.relay.uri
        return self

    def remove(self):
        self._bridge.kill()
        if self.relay:
            self.relay.close()
        if self.instance:
            print(self.instance.log.read_text(errors="replace")[-3000:])
            self.instance.remove()
        for node in set(self.nodes) - {HYBRID}:
            self._kube.call("DELETE", f"/api/v1/nodes/{node}")

    def jobs(self, *, live=True):
        """As `flux jobs` has them, the oldest first."""
        found = json.loads(self.run("jobs", "-A", "--json", *([] if live else ["-a"])))["jobs"]
        return sorted(found, key=lambda job: job["id"])

    def ids(self, *, live=True):
        return [job["id"] for job in self.jobs(live=live)]

    def job(self, job_id):
        return json.loads(self.run("jobs", "--json", job_id))

    def f58(self, job_id):
        """Flux's own spelling of an id."""
        spelt = self.run("job", "id", "--to=f58", job_id)
        assert spelt.startswith("ƒ")
        return spelt

    def jobspec(self, job_id):
        return json.loads(self.run("job", "info", job_id, "jobspec"))

    def result(self, job_id):
        """Wait for a job to end, and return its result and its exit code."""
        until(lambda: self.job(job_id)["state"] == "INACTIVE")
        job = self.job(job_id)
        return job["result"], job.get("returncode")

    def submit(self, *options):
        """Submit a native job, and return its id."""
        return int(self.run("job", "id", self.run("submit", *options, "sleep", "600")))

    def drains(self):
        """The reasons, by node."""
        lines = self.run("resource", "drain", "-no", "{nodelist} {reason}").splitlines()
        pairs = (line.partition(" ") for line in lines)
        expand = ("hostlist", "--expand")
        return {node: why for hosts, _, why in pairs for node in self.run(*expand, hosts).split()}


def placed(pod):
    """Wait for the bind, and return the job's id."""
    until(pod.node)
    return until(pod.job_id)  # the label may follow the bind


def queued(flux, pod):
    """Wait until the pod names its job as Flux spells it, and return the job's id."""
    job_id = until(pod.job_id)
    message = pod.waits(f"Flux job {flux.f58(job_id)} is ")["message"]
    assert "Slurm" not in message
    return job_id


def fail(pod, code):
    state = {"name": "main", "state": {"terminated": {"exitCode": code}}}
    status = {"phase": "Failed", "containerStatuses": [state]}
    pod.kube.call("PATCH", f"{pod.path}/status", {"status": status})


def cordon(kube, node, *, on=True):
    kube.patch_node(node, {"spec": {"unschedulable": on}})
