"""A user's view of Kubernetes. It shares no code with the bridge."""

import json
import subprocess
from pathlib import Path

import httpx

from tests.e2e.harness.waiting import until

MANIFESTS = Path(__file__).parents[3] / "manifests"
SYSTEM = "slurm-bridge-system"
PREFIX = "slurmjob.slinky.slurm.net/"
JOB_LABEL = "scheduler.slinky.slurm.net/slurm-jobid"
TAINT = "slinky.slurm.net/managed-node"
EXTERNAL = "scheduler.slinky.slurm.net/external-node"
JOB, DEPLOYMENT = ("batch", "v1", "Job"), ("apps", "v1", "Deployment")
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
MERGE = {"Content-Type": "application/merge-patch+json"}

EXITS_ON_SIGTERM = "trap 'exit 0' TERM; echo up; sleep 600 & wait"
IGNORES_SIGTERM = "trap '' TERM; echo up; sleep 600"


class Kube:
    """Goes through `kubectl proxy`, so that any kind of kubeconfig works."""

    def __init__(self, env, socket):
        self.env = env
        self._proxy = subprocess.Popen(
            ["kubectl", "proxy", f"--unix-socket={socket}"], env=env, stdout=subprocess.DEVNULL
        )
        until(socket.exists)
        transport = httpx.HTTPTransport(uds=str(socket), retries=3)
        self.http = httpx.Client(base_url="http://localhost", transport=transport, timeout=30)

    def close(self):
        self.http.close()
        self._proxy.kill()
        self._proxy.wait(10)

    def call(self, method, path, body=None, **options):
        headers = MERGE if method == "PATCH" else {}
        reply = self.http.request(method, path, json=body, headers=headers, **options)
        if reply.status_code == 404 and method in ("GET", "DELETE"):
            return None
        assert reply.is_success, reply.text
        return reply.json()

    def kubectl(self, *args):
        return subprocess.check_output(["kubectl", *args], env=self.env, text=True, timeout=60)

    def kubeconfig_for_core_api(self, namespace, directory):
        """Write the kubeconfig of an account that may use no other API group."""
        verbs = "--verb=get,list,watch,create,patch,delete"
        kinds = "--resource=pods,pods/status,pods/binding,nodes,events,namespaces"
        self.kubectl("create", "clusterrole", namespace, verbs, kinds)
        grant = (f"--clusterrole={namespace}", f"--serviceaccount={namespace}:default")
        self.kubectl("create", "clusterrolebinding", namespace, *grant)
        return self.kubeconfig_of(namespace, "default", directory)

    def kubeconfig_of(self, namespace, account, directory):
        config = json.loads(
            self.kubectl("config", "view", "--flatten", "--minify", "--output=json")
        )
        token = self.kubectl(
            "create", "token", account, f"--namespace={namespace}", "--duration=4h"
        )
        config["contexts"][0]["context"]["namespace"] = namespace
        config["users"][0]["user"] = {"token": token.strip()}
        (path := directory / "kubeconfig").write_text(json.dumps(config))
        return str(path)

    def refusal(self, method, path, body, **query):
        """The API server's error for a dry run of this request, or None if it is accepted."""
        headers = MERGE if method == "PATCH" else {}
        query = {"dryRun": "All", **query}
        reply = self.http.request(method, path, json=body, headers=headers, params=query)
        return None if reply.is_success else reply.json()["message"]

    def node(self, name):
        return self.call("GET", f"/api/v1/nodes/{name}")

    def patch_node(self, name, patch, part=""):
        return self.call("PATCH", f"/api/v1/nodes/{name}{part}", patch)

    def node_annotation(self, name, key):
        """One of the annotations in which the bridge shows a node's Slurm state."""
        return self.node(name)["metadata"].get("annotations", {}).get(f"slurm-bridge/{key}", "")

    def taints(self, name):
        taints = self.node(name)["spec"].get("taints", [])
        return {f"{t['key']}={t.get('value', '')}:{t['effect']}" for t in taints}

    def untaint(self, instance):
        for node in self.call("GET", "/api/v1/nodes")["items"]:
            annotations = node["metadata"].get("annotations", {})
            if annotations.get("slurm-bridge/tainted-by") == instance:
                kept = [t for t in node["spec"].get("taints", []) if t["key"] != TAINT]
                ours = (key for key in annotations if key.startswith("slurm-bridge/"))
                metadata = {"annotations": dict.fromkeys(ours)}
                patch = {"metadata": metadata, "spec": {"taints": kept}}
                self.patch_node(node["metadata"]["name"], patch)


class Pods:
    """Makes pods in one namespace, for the scheduler of the same name."""

    def __init__(self, kube, name, image):
        self.kube, self.namespace, self.image = kube, name, image
        self.path = f"/api/v1/namespaces/{name}"
        kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        until(lambda: kube.call("GET", f"{self.path}/serviceaccounts/default"))

    def container(self, name, script, resources=None):
        resources = (
            {"requests": {"cpu": "100m", "memory": "32Mi"}} if resources is None else resources
        )
        command = ["sh", "-c", script]
        return {"name": name, "image": self.image, "command": command, "resources": resources}

    def manifest(self, script=EXITS_ON_SIGTERM, *, job=None, resources=None, meta=None, **spec):
        """`job` holds job annotations, without their prefix."""
        annotations = {PREFIX + key: value for key, value in (job or {}).items()}
        annotations |= (meta or {}).get("annotations", {})
        return {
            "metadata": {**(meta or {}), "annotations": annotations},
            "spec": {
                "schedulerName": self.namespace,
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 2,
                "automountServiceAccountToken": False,
                "containers": [self.container("main", script, resources)],
                **spec,
            },
        }

    def create(self, name="pod", script=EXITS_ON_SIGTERM, **options):
        manifest = self.manifest(script, **options)
        manifest["metadata"]["name"] = name
        return Pod(self, self.kube.call("POST", f"{self.path}/pods", manifest))

    def url(self, kind, name=""):
        """`kind` is a group, a version and a name."""
        path = f"/apis/{kind[0]}/{kind[1]}/namespaces/{self.namespace}/{kind[2].lower()}s/{name}"
        return path.rstrip("/")

    def object(self, kind, name, spec, **metadata):
        manifest = {
            "apiVersion": f"{kind[0]}/{kind[1]}",
            "kind": kind[2],
            "metadata": {"name": name, **metadata},
            "spec": spec,
        }
        return self.kube.call("POST", self.url(kind), manifest)

    def listed(self, count, **query):
        """Wait until so many pods match, and return them by name."""

        def found():
            items = self.kube.call("GET", f"{self.path}/pods", params=query)["items"]
            return len(items) == count and [Pod(self, item) for item in items]

        return until(found)

    def remove_all(self):
        for event in self.kube.call("GET", f"{self.path}/events")["items"]:  # shown on a failure
            print(event.get("lastTimestamp"), event["involvedObject"]["name"], event.get("message"))
        for kind in (JOB, DEPLOYMENT, ("apps", "v1", "ReplicaSet"), ("apps", "v1", "StatefulSet")):
            # Or they would replace the pods.
            self.kube.call("DELETE", self.url(kind), {"propagationPolicy": "Background"})
        self.kube.call("DELETE", f"{self.path}/pods", {"gracePeriodSeconds": 0})
        self.kube.call("DELETE", self.path)


class Pod:
    def __init__(self, pods, created):
        self.kube, self.pods = pods.kube, pods
        self.name, self.uid = created["metadata"]["name"], created["metadata"]["uid"]
        self.path = f"{pods.path}/pods/{self.name}"

    def get(self):
        found = self.kube.call("GET", self.path)
        return found if found and found["metadata"]["uid"] == self.uid else None

    def node(self):
        return self.get()["spec"].get("nodeName")

    def phase(self):
        """None once it is gone."""
        return (pod := self.get()) and pod["status"]["phase"]

    def job_id(self):
        return int(self.get()["metadata"].get("labels", {}).get(JOB_LABEL, 0))

    def untouched(self):
        found = self.get()
        return found is not None and "deletionTimestamp" not in found["metadata"]

    def condition(self, kind):
        conditions = self.get()["status"].get("conditions", [])
        return next((each for each in conditions if each["type"] == kind), {})

    def waits(self, text):
        """Wait for the PodScheduled condition to hold `text`, and return it."""

        def found():
            condition = self.condition("PodScheduled")
            return text in condition.get("message", "") and condition

        return until(found)

    def event(self, reason):
        """Wait for an event, and return its message."""
        return until(lambda: self.events(reason))[-1]

    def events(self, reason):
        query = {"fieldSelector": f"involvedObject.uid={self.uid},reason={reason}"}
        found = self.kube.call("GET", f"{self.pods.path}/events", params=query)["items"]
        return [event["message"] for event in found]

    def logs(self):
        reply = self.kube.http.get(f"{self.path}/log")
        return reply.text if reply.is_success else ""

    def running(self):
        """Wait until its script has begun, and return its job's id."""
        until(lambda: "up" in self.logs(), 90)
        return self.job_id()

    def patch(self, patch):
        self.kube.call("PATCH", self.path, patch)

    def annotate(self, job):
        self.patch({"metadata": {"annotations": {PREFIX + k: v for k, v in job.items()}}})

    def delete(self, grace=None):
        self.kube.call("DELETE", self.path, {"gracePeriodSeconds": grace})

    def finish(self, phase="Succeeded"):
        """Stand in for the kubelet of a node that has none."""
        self.kube.call("PATCH", f"{self.path}/status", {"status": {"phase": phase}})

    def remove(self):
        """Delete the pod, and finish the deletion as a kubelet would."""
        self.delete()
        self.finish("Failed")
        self.delete(0)

    def resizing(self, cpu):
        """Set the status that a resize needs, and return the request that resizes the pod."""
        container = self.get()["spec"]["containers"][0]
        status = {"name": "main", "state": {"running": {}}, "resources": container["resources"]}
        status = {"phase": "Running", "containerStatuses": [status]}
        self.kube.call("PATCH", f"{self.path}/status", {"status": status})
        container["resources"]["requests"]["cpu"] = cpu
        return "PATCH", f"{self.path}/resize", {"spec": {"containers": [container]}}

    def annotation(self, key):
        return self.get()["metadata"].get("annotations", {}).get(key)

    def rank(self):
        return int(self.annotation("slurm-bridge/rank"))

    def deny_binds(self, expression):
        """Have admission refuse the binds in this pod's namespace for which this is true."""
        name = self.pods.namespace
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        probe = "object.target.name == 'probe'"
        check = f"request.namespace != '{name}' || !({probe} || {expression})"
        policy = {
            "matchConstraints": {"resourceRules": [{**rule, "resources": ["pods/binding"]}]},
            "validations": [{"expression": check, "message": "not there"}],
        }
        binding = {"policyName": name, "validationActions": ["Deny"]}
        call = self.kube.call
        call("POST", f"{POLICIES}ies", {"metadata": {"name": name}, "spec": policy})
        call("POST", f"{POLICIES}ybindings", {"metadata": {"name": name}, "spec": binding})
        trial = {"metadata": {"name": self.name}, "target": {"name": "probe"}}
        path = f"{self.path}/binding?dryRun=All"
        until(lambda: "not there" in self.kube.http.post(path, json=trial).text)
