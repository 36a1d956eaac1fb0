"""One test's namespace in the lab, and what Slurm knows of its pods."""

import re
from pathlib import Path
from typing import NamedTuple

from lab import install
from lab.python_images import IMAGES
from tests.e2e.harness.kube import Pods
from tests.e2e.harness.tools import run
from tests.e2e.harness.waiting import until

EXAMPLES = Path(__file__).parents[2] / "examples/clients"
PATIENCE = 600


class Placement(NamedTuple):
    node: str
    job_id: int


class Site:
    """The test itself stays on the host's network, where it can reach the package index."""

    def __init__(self, lab, kube, namespace):
        self.lab, self.kube, self.namespace = lab, kube, namespace
        self.path = Pods(kube, namespace, None).path

    def run(self, *command, **options):
        with self.lab.sandbox.network():
            return run(*command, env=self.kube.env, timeout=PATIENCE + 60, **options)

    def kubectl(self, *args, **options):
        return self.run("kubectl", *args, **options)

    def here(self, *args, **options):
        """Run kubectl in the test's namespace."""
        return self.kubectl(f"--namespace={self.namespace}", *args, **options)

    def load(self, name):
        image = IMAGES[name]
        if not all(image.reference in kubelet.images() for kubelet in self.lab.kubelets):
            install.install(print, image.layers)
            self.lab.load(image)

    def apply(self, example):
        self.here("apply", f"--kustomize={EXAMPLES / example}")

    def pods(self, prefix=""):
        found = self.kube.call("GET", f"{self.path}/pods")["items"]
        return [pod for pod in found if pod["metadata"]["name"].startswith(prefix)]

    def logs(self, pod):
        return self.kube.http.get(f"{self.path}/pods/{pod['metadata']['name']}/log").text

    def succeeded(self, prefix, count=1):
        """Wait for so many pods to succeed, and return them in the order of their names."""

        def found():
            pods = self.pods(prefix)
            phases = [pod["status"]["phase"] for pod in pods]
            assert "Failed" not in phases
            return phases == ["Succeeded"] * count and pods

        return until(found, PATIENCE)

    def placements(self, prefix, count):
        """Where the bridge bound so many pods, which may be gone. Slurm must agree."""

        def bound():
            query = {"fieldSelector": "reason=Scheduled"}
            found = {
                event["involvedObject"]["name"]: Placement(match[1], int(match[2]))
                for event in self.kube.call("GET", f"{self.path}/events", params=query)["items"]
                if event["involvedObject"]["name"].startswith(prefix)
                and (match := re.match(r"Bound to (\w+) on Slurm job (\d+)", event["message"]))
            }
            return len(found) == count and list(found.values())

        placements = until(bound, PATIENCE)
        for node, job_id in placements:
            assert self.job(job_id, "%j").startswith(f"{self.namespace}/")
            nodes = self.lab.slurm.run("scontrol", "show", "hostnames", self.job(job_id, "%N"))
            assert node in nodes.split()
        return placements

    def job(self, job_id, columns):
        options = ("--noheader", "--states=all", f"--jobs={job_id}", f"--format={columns}")
        return self.lab.slurm.run("squeue", *options).strip()

    def queue(self):
        """The names of the jobs that are pending or running."""
        return self.lab.slurm.run("squeue", "--noheader", "--format=%j").split()

    def clear(self):
        for pod in self.pods():  # shown on a failure
            print("==", pod["metadata"]["name"], self.logs(pod)[-6000:], sep="\n")
        print(self.here("get", "pods,events"))
        self.here("delete", "jobs,deployments", "--all", "--wait=false")
        self.kube.call("DELETE", f"{self.path}/pods", {"gracePeriodSeconds": 0})
        self.kube.call("DELETE", self.path)
        self.lab.slurm.run("scancel", "--partition=slurm-bridge")
